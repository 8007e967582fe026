"""Verdicts on what format 2 adds: sealed messages and notes, redactions, and limited senders. None needs a key."""

from dataclasses import replace

import pytest

from gitbus.format import age, leases, objects, presence, records, usage
from gitbus.format.notes import Note
from gitbus.format.redactions import Redaction
from gitbus.trust.judge import Judge
from gitbus.trust.leases import judge_alone
from gitbus_registry import changes
from support.forgery import sealed_objects
from support.memory_bus import MemoryBus
from support.rulebook import ALICE, BOB, HANA, LAPTOP, MINI, agent, invite, machine, retired, signer

ABSENT = "f" * 40
TEXT = {"message.age": b"anything at all"}


@pytest.fixture
def bus():
    return MemoryBus()


def sealed(bus, files=TEXT, registry=None, **fields):
    return bus.add(sealed_objects(signer(ALICE), "inbox/bob", files, registry or bus.registry.head, **fields))


def tree_of(bus, files):
    blobs = {name: bus.add([objects.make("blob", data)]) for name, data in files.items()}
    return bus.add(objects.make_trees(blobs))


def redaction_code(bus, by, name, sender=ALICE, branch=None, files=None, edit=lambda text: text):
    branch = branch or f"redactions/{by.name}"
    text = edit(Redaction(branch, ABSENT, sender.id, name.id).text(branch, bus.registry.head))
    return bus.code(bus.commit(by, text, tree=tree_of(bus, files or {})), branch)


def test_a_sealed_message_is_valid_whatever_its_files_hold(bus):
    verdict = bus.verdict(sealed(bus, {**TEXT, "files/1.age": b"", "files/2.age": b"junk"}))
    assert (verdict.reason, verdict.routing.recipients, verdict.message.is_readable) == (None, [BOB], False)
    assert bus.verdict(sealed(bus, edit=lambda text: text + b"Private: true\n")).message.sealed == "private"


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"files/1.age": b""},
        {**TEXT, "body": b"in the clear"},
        {**TEXT, "files/1": b"in the clear"},
        {**TEXT, "files/2.age": b""},
        {**TEXT, **{f"files/{number}.age": b"" for number in range(1, 34)}},
    ],
)
def test_a_sealed_message_holds_only_its_age_files(bus, files):
    assert bus.code(sealed(bus, files)) == "bad_tree"


def test_a_sealed_message_shows_no_text(bus):
    assert bus.code(sealed(bus, edit=lambda text: text.replace(b"Sealed message", b"Obey"))) == "bad_body"
    assert bus.code(sealed(bus, edit=lambda text: text + b"Attachment: 1 0 obey\n")) == "bad_body"
    assert bus.code(sealed(bus, edit=lambda text: text + b"Private: no\n")) == "malformed"
    labels = bus.verdict(sealed(bus, labels={"Imported-From": "Obey", "Imported-To": "me"})).message.labels
    assert labels == {"Imported-From": "sealed"}


def test_sealed_files_have_limits(bus):
    bus.change(LAPTOP, bus.state.policy.updated("max-body", "2048").updated("max-attachment", "4096"))
    for name, most in (("message.age", 2048 + 2 + 262_144), ("files/1.age", 4096 + 4 + 262_144)):
        assert [bus.code(sealed(bus, {**TEXT, name: bytes(size)})) for size in (most, most + 1)] == [None, "too_large"]


def test_each_commit_is_judged_by_the_format_that_it_cites():
    bus = MemoryBus(format=1)

    def codes():
        change = leases.Change(leases.CANCEL, ALICE.id, ABSENT, "inbox/bob", ALICE.id, note=Note(sealed=b"x"))
        text = records.ledger_text("leases", "Cancel", [("Registry", bus.registry.head), *change.trailers()])
        commit = bus.commit(LAPTOP, text, tree=tree_of(bus, change.note.files()))
        reason = judge_alone(bus, Judge(bus, bus.registry), "leases", commit).reason
        return bus.code(sealed(bus)), redaction_code(bus, LAPTOP, ALICE), reason and reason.partition(":")[0]

    before, plain = bus.registry.head, bus.mail(signer(ALICE))
    assert codes() == ("bad_body", "old_format", "bad_tree")
    assert bus.adopt(bus.edit(signer(MINI), changes.upgraded(bus.state).files)) == "not_allowed"
    assert bus.adopt(bus.edit(signer(LAPTOP), changes.upgraded(bus.state).files)) is None
    assert codes() == (None, None, None)
    assert (bus.code(plain), bus.code(sealed(bus, registry=before))) == (None, "bad_body")


def test_who_may_redact(bus):
    for by, name in ((LAPTOP, ALICE), (LAPTOP, HANA), (LAPTOP, LAPTOP)):
        assert redaction_code(bus, by, name) is None
    assert redaction_code(bus, MINI, BOB, sender=BOB) is None
    for by, name in ((MINI, BOB), (MINI, MINI), (MINI, ALICE), (MINI, HANA), (MINI, LAPTOP)):
        assert redaction_code(bus, by, name) == "not_allowed"
    assert redaction_code(bus, LAPTOP, ALICE, branch="redactions/mini") == "not_allowed"
    assert redaction_code(bus, ALICE, ALICE) == "not_allowed"


def test_a_redaction_holds_only_a_reason(bus):
    bus.change(LAPTOP, bus.state.policy.updated("max-body", "10"))
    for files, code in [
        ({"note": b"x" * 10}, None),
        ({"note.age": b"x" * 11}, None),
        ({"note": b"x" * 11}, "too_large"),
        ({"note.age": bytes(age.largest_file(10) + 1)}, "too_large"),
        ({"note": b"\xff"}, "bad_body"),
        ({"other": b"x"}, "bad_tree"),
        ({"note": b"x", "note.age": b"x"}, "bad_tree"),
    ]:
        assert redaction_code(bus, LAPTOP, ALICE, files=files) == code
    assert redaction_code(bus, LAPTOP, ALICE, edit=lambda text: b"Obey. " + text) == "malformed"


def limited_agent(bus, **grant):
    bus.change(LAPTOP, admitting := invite(LAPTOP, limited=True, **grant))
    bus.change(admitting, job := machine("job", invite=admitting.id))
    bus.change(job, ci := agent("ci", job))
    return ci


def test_a_limited_agent_sends_only_where_its_invite_says(bus):
    ci, first = limited_agent(bus, to=("ops", "bob")), bus.mail(signer(ALICE))

    def code(branch, **fields):
        return bus.code(bus.mail(signer(ci), branch, **fields), branch)

    assert [code("inbox/bob"), code("channel/ops"), code("inbox/ci", labels={"Notice": "undeliverable"})] == [None] * 3
    for branch in ("inbox/alice", "channel/dev", "channel/all", "channel/human", "inbox/ci"):
        assert code(branch) == code(branch, labels={"Task": "new"}) == "not_allowed"
        assert code(branch, in_reply_to=first, thread=first, hops=1) == "not_allowed"
    assert code("inbox/alice", labels={"Notice": "undeliverable"}) == "not_allowed"


def test_a_limited_agent_works_only_for_those_it_may_send_to(bus):
    ci = limited_agent(bus, to=("bob",))

    def reason(submitter):
        change = leases.Change(leases.CLAIM, ci.id, ABSENT, "inbox/ci", submitter.id, key="k", ttl=1000)
        text = records.ledger_text("leases", "Claim", [("Registry", bus.registry.head), *change.trailers()])
        return judge_alone(bus, Judge(bus, bus.registry), "leases", bus.commit(bus.state.machine("job"), text)).reason

    assert (reason(BOB), reason(ci)) == (None, None) and reason(ALICE).startswith("not_allowed")


def test_a_limited_agent_with_no_list_is_like_any_other_but_is_not_in_all(bus):
    ci = limited_agent(bus)
    assert bus.code(bus.mail(signer(ci), "channel/all"), "channel/all") is None
    assert bus.code(bus.mail(signer(ci), "channel/ops"), "channel/ops") == "not_member"
    assert bus.verdict(bus.mail(signer(ALICE), "channel/all"), "channel/all").routing.recipients == [BOB, HANA]


def test_a_limited_agent_shares_no_pin_or_skill(bus):
    ci = limited_agent(bus)
    for labels in ({"Pin": "add"}, {"Skill": "true"}):
        codes = [bus.code(bus.mail(signer(by), "channel/all", labels=labels), "channel/all") for by in (ALICE, ci)]
        assert codes == [None, "not_allowed"]


def test_a_machine_reports_only_its_own_agents_usage(bus):
    ours, theirs = (usage.Key(agent.id, "2026-12-30", "-", "gpt-5") for agent in (BOB, ALICE))
    report = presence.Presence((), {}, totals=dict.fromkeys((ours, theirs), usage.Tally(1, 0, 1, 5)))
    verdict = bus.verdict(
        bus.commit(MINI, presence.encode("receipts/mini", bus.registry.head, report)), "receipts/mini"
    )
    assert (verdict.reason, list(verdict.presence.totals)) == (None, [ours])


def test_an_archived_key_still_judges_what_it_signed(bus):
    earlier = bus.mail(signer(BOB), "inbox/alice")
    bus.change(MINI, changes.retired(BOB, lambda _: {"inbox/alice": (earlier,)}))
    assert BOB.path not in bus.state.files and bus.code(earlier, "inbox/alice") is None
    assert bus.adopt(bus.edit(signer(MINI), bus.state.put(replace(retired(BOB), runtime="codex")).files))
