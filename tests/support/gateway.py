"""The real `gitbus serve`, and clients that reach it over plain sockets."""

import http.client
import json
import os
import socket
import subprocess
import tempfile
from typing import NamedTuple

from support.harness import GITBUS

MCP_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


class Answer(NamedTuple):
    status: int
    headers: dict
    json: object

    @property
    def refusal(self):
        return self.status, self.json["error"]["code"]


def answer_on(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        headers = {name.lower(): value for name, value in response.getheaders() if name.lower() != "date"}
        return Answer(response.status, headers, json.loads(response.read() or "null"))


class Gateway:
    """A context manager. It must stop with exit 0, and leave no traceback or token in its output."""

    def __init__(self, machine, *options, prefix=(), env=None):
        self.machine = machine
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*prefix, GITBUS, "serve", "--json", "--port", "0", *map(str, options)],
            env={**(env or os.environ), **machine.env},
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )
        self.url = json.loads(self.process.stdout.readline())["url"]
        self.port = int(self.url.rpartition(":")[2])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        output = self.process.communicate(timeout=60)[0] + self.log()
        self._errors.close()
        assert self.process.returncode == 0 and "Traceback" not in output and "gitbus_http_" not in output, output[
            :3000
        ]

    def log(self):
        return os.pread(self._errors.fileno(), 1 << 20, 0).decode()

    def agent(self, name, *options):
        return Holder(self, self.machine.text("token", "create", name, *options))

    def connect(self, data=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=90)
        connection.sendall(data)
        return connection

    def start(self, path, body=b"", headers=(), method="POST"):
        """Send a request, and return its socket. A header whose value is None is left out."""
        headers = {"Host": f"127.0.0.1:{self.port}", "Content-Length": len(body), **dict(headers)}
        lines = [f"{method} {path} HTTP/1.1", *(f"{n}: {value}" for n, value in headers.items() if value is not None)]
        return self.connect("\r\n".join([*lines, "", ""]).encode() + body)

    def request(self, *words, **options):
        with self.start(*words, **options) as connection:
            return answer_on(connection)


class Holder:
    """One token's client."""

    def __init__(self, gateway, token):
        self.gateway, self.token = gateway, token
        self.headers = {"Authorization": f"Bearer {token}"}

    def start(self, tool, **arguments):
        return self.gateway.start(f"/v1/{tool}", json.dumps(arguments).encode(), self.headers)

    def start_mcp(self, tool, headers=(), **arguments):
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        return self.gateway.start("/mcp", json.dumps(call).encode(), self.headers | MCP_HEADERS | dict(headers))

    def post(self, tool, **arguments):
        with self.start(tool, **arguments) as connection:
            return answer_on(connection)

    def call(self, tool, **arguments):
        answer = self.post(tool, **arguments)
        assert answer.status == 200, answer
        return answer.json

    def mcp(self, tool, **arguments):
        with self.start_mcp(tool, **arguments) as connection:
            return answer_on(connection).json["result"]
