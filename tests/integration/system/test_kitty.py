"""Waking by typing into a real kitty, with a stand-in for the runtime. tests/integration/terminal has more."""

from support.harness import eventually
from support.kitty import Kitty, line_reader


def test_kitty_is_found_and_typed_into_only_once_the_draft_is_gone(solo, scratch):
    program, typed = line_reader(scratch)
    with Kitty(scratch) as kitty:
        kitty.start("gitbus", "run", "bob", "--", program, env=solo.env)
        kitty.shows("ready\n>")
        kitty.type("half a thought")
        solo.run("send", "bob", "$(touch pwned)", "--as", "alice", "--wait", "notified", exit=6)
        assert "the prompt in kitty window 1 is not empty" in solo.text("status", exit=6)
        assert kitty.screen().strip() == "ready\n> half a thought"
        kitty.send(r"\x15")
        eventually(lambda: typed() == ["gitbus: 1 unread for bob. Run: gitbus inbox --as bob"])
