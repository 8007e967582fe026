"""What `gitbus serve` refuses, and that others are served meanwhile."""

import contextlib
import select

from support.gateway import Gateway, answer_on
from support.harness import bodies, eventually


def test_strangers_bad_requests_and_stalls(solo):
    with Gateway(solo, "--allow-host", " HTTPS://Bus.Example.com/mcp") as gateway:
        alice = gateway.agent("alice")

        def ask(path="/v1/whoami", body=b"", method="POST", **headers):
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            return gateway.request(path, body, alice.headers | named, method)

        silent, in_headers = gateway.connect(), gateway.connect(b"POST /mcp HTTP/1.1\r\nHost: loc")
        in_body = gateway.start("/v1/publish", b'{"to"', alice.headers | {"Content-Length": 100})
        waiting = alice.start("wait", timeout=50)

        refused = ask(Authorization=None)
        assert refused.refusal == (401, "unauthorized") and refused.headers["www-authenticate"] == "Bearer"
        for path in ("/", "/mcp", "/v1/whoami", "/v1/none", f"/v1/whoami?access_token={alice.token}"):
            for given in (None, "Bearer", "Bearer é", f"Basic {alice.token}", f"Bearer {alice.token}x"):
                assert ask(path, b"{", Authorization=given) == ask(path, method="GET", Authorization=given) == refused

        for path in ("/mcp", "/v1/whoami"):
            for host in ("other.example", "localhost.other.example", "other.example@localhost", "localhost/x", "["):
                assert ask(path, Host=host).refusal == (403, "wrong_host")
            for origin in ("http://other.example", "null", "http://127.0.0.1:1"):
                assert ask(path, Origin=origin).refusal == (403, "wrong_origin")
            assert ask(path, Content_Length=10**10).refusal == (413, "too_large")
            assert ask(path, b" " * 5_000_000, Connection="close").refusal == (413, "too_large")
            unending = 40 * (b"10000\r\n" + b" " * 0x10000 + b"\r\n")
            assert ask(path, unending, Content_Length=None, Transfer_Encoding="chunked").refusal == (413, "too_large")
        assert ask(Host="bus.example.com", Origin="https://bus.example.com").status == 200
        assert ask(body=b"2\r\n{}\r\n0\r\n\r\n", Content_Length=None, Transfer_Encoding="chunked").status == 200
        assert ask(body=b"\xef\xbb\xbf{}\r\n", Authorization=f"bearer  {alice.token}").status == 200
        assert ask("/v1/read_inbox", b'{"limit": null}').status == 200
        assert ask(method="GET").refusal == (405, "wrong_method") and ask("/").refusal == (404, "unknown_path")
        for body, cause in {
            b"{": "not JSON",
            b'{"timeout": "\xff"}': "not JSON",
            b"[" * 100_000: "not JSON",
            b'{"timeout": NaN}': "NaN",
            b"[]": "one JSON object",
            b'{"timeout": -1}': "'timeout'",
            b'{"\\ud800": 1}': "It takes: timeout",
        }.items():
            answer = ask("/v1/wait", body)
            assert answer.refusal == (400, "bad_request") and cause in answer.json["error"]["message"]

        assert [answer_on(stalled).refusal for stalled in (in_headers, in_body)] == 2 * [(408, "too_slow")]
        with contextlib.suppress(ConnectionResetError):
            assert silent.recv(1) == b""
        solo.client("bob").send("alice", "a wait is no stall")
        assert bodies(answer_on(waiting).json["messages"]) == ["a wait is no stall"]
        assert len(gateway.log().splitlines()) == 1  # that it has started


def test_a_flood_holds_up_nobody_else(solo):
    # With 1,024 descriptors, it keeps 128 connections that have no request.
    with Gateway(solo, prefix=["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh"]) as gateway:
        alice, bob = gateway.agent("alice"), gateway.agent("bob")
        with contextlib.ExitStack() as sockets:
            waits = [sockets.enter_context(alice.start("wait", timeout=50)) for _ in range(257)]
            [refused] = select.select(waits, [], [], 90)[0]
            assert answer_on(refused).refusal == (429, "rate_limited")
            for _ in range(600):
                sockets.enter_context(gateway.connect())
            assert bob.call("whoami")["name"] == "bob"
        eventually(lambda: alice.post("whoami").status == 200, 40)  # a wait ends when its client leaves

    with Gateway(solo, "--rate", 1) as alice.gateway:
        bob.gateway = alice.gateway
        refused = next(answer for _ in range(1000) if (answer := alice.post("whoami")).status != 200)
        assert refused.refusal == (429, "rate_limited") and refused.headers["retry-after"] == "1"
        assert bob.call("whoami")["name"] == "bob"
