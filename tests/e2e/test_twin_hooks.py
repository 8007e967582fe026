"""A package's hook and an installed one, given the same event. tests/integration/terminal has the real programs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.hooking import Session


@pytest.mark.parametrize("mode", [{}, {"GITBUS_NO_DAEMON": "1"}], ids=["committer", "no-daemon"])
def test_only_one_of_them_acts_on_each_event(solo, mode):
    installed = Session(solo, "s1", GITBUS_AGENT="bob", **mode)
    packaged = Session(solo, "s1", GITBUS_AGENT="bob", GITBUS_PACKAGE="1", **mode)

    def send(text):
        solo.run("send", "bob", text, "--as", "alice", env=mode)

    def both(event):
        with ThreadPoolExecutor() as pool:
            return "".join(pool.map(lambda session: session.fire(event), (installed, packaged)))

    if mode:
        solo.stop()
    send("first")
    start = both("SessionStart")
    assert start.count("you are the agent bob") == start.count("| first") == 1
    # The same event again, with either hook ahead. The later one must not end the turn that the other continued.
    for text, (early, late) in {"second": (installed, packaged), "third": (packaged, installed)}.items():
        send(text)
        assert f"| {text}" in early.fire("Stop") and not late.fire("Stop")
    assert [agent["presence"] for agent in solo.json("agents", env=mode) if agent["name"] == "bob"] == ["busy"]
