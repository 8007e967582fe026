"""The page on one machine of two: a remote that fails or hangs, and a real runtime on the other machine."""

import pytest
from playwright.sync_api import expect

from support.agents import ClaudeCode, Say, Shell
from support.agents.runtimes import merge_json
from support.network import arrives, hanging, restart, unplugged
from support.webpage import Web, card


@pytest.fixture
def web(pair):
    laptop, _ = pair
    laptop.client().call("join", name="dana", human=True)
    with Web(laptop) as web:
        yield web


@pytest.mark.parametrize("fault", [unplugged, hanging])
def test_a_broken_remote_shows_in_a_banner_and_the_title_until_it_is_back(fault, world, pair, web, page):
    laptop, mini = pair
    world.sync()
    asked, *_ = mini.client("bob").send_many({"to": "dana", "body": f"Question {n}", "act": "query"} for n in range(8))
    world.sync()
    mini.stop()
    with fault(world.hub):
        restart(laptop, GITBUS_NETWORK_TIMEOUT="2")
        page.goto(web.url)
        card(page, asked).get_by_text("Reply to bob").click()
        page.keyboard.type("Yes")
        page.keyboard.press("Control+Enter")
        banner = page.locator("#not-syncing")
        expect(banner).to_contain_text("Sync is failing. 1 message has not left this machine.")
        expect(page).to_have_title("⚠ Sync is failing · (7) Needs you · gitbus")
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        assert page.evaluate("scrollY") > 0
        expect(banner).to_be_in_viewport(ratio=1)
        banner.get_by_role("link", name="Why").click()
        expect(page.locator("#findings")).to_contain_text("did not answer" if fault is hanging else str(world.hub))
    arrives(mini, "bob", "Yes")
    expect(banner).to_have_count(0)
    expect(page).to_have_title("(7) Health · gitbus")


def test_a_real_session_on_another_machine_is_shown_waiting_and_then_idle(pair, lab, web, page):
    _, mini = pair
    claude = ClaudeCode(lab, mini)
    merge_json(lab.home / ".claude/settings.json", permissions={})
    claude.install("--user", "--allow")
    claude.run("gitbus", "join", "bob", "--runtime", claude.name)
    claude.model.script(Shell("gitbus run bob -- touch made"), Say("went-on"))
    page.goto(web.url)
    terminal = claude.terminal()
    terminal.submit("Go on.")
    terminal.shows("touch made")
    expect(page.locator("#waiting-bob")).to_contain_text("in its session, on mini. Reported")
    expect(page).to_have_title("(1) Needs you · gitbus")

    page.get_by_role("link", name="Agents").click()
    expect(page.locator("#agent-bob .presence")).to_contain_text("waiting for its person (reported")
    terminal.accept_dialogs(until="went-on")
    expect(page.locator("#agent-bob .presence")).to_contain_text("idle (reported")
    expect(page).to_have_title("Agents · gitbus")
