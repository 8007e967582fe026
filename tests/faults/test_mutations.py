"""The checks can fail: with one flush or one rule removed from a copy of the source, the named test goes red."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from faults.rounds import SOAK, tally

ROOT = Path(__file__).parents[2]
JUDGE, FLUSHING = "unit/trust/test_judge.py", "faults/system/test_flushing.py::test_a_power_cut_at_any_moment"
ALONE, REPACK, TOGETHER = (f"{FLUSHING}[{name}]" for name in ("alone", "repack", "together"))
DURABLE, REFS, REPOSITORY = (f"gitbus/store/{name}.py" for name in ("durable", "refs", "repository"))
TRUST, REGISTRY, SSHSIG = "gitbus/trust/judge.py", "gitbus/trust/registry.py", "gitbus/format/sshsig.py"
RETURNS, ACCIDENTS = "gitbus/mail/returns.py", "faults/system/test_accidents.py"

# Name: the file, its text, what replaces that, and the test that must notice.
MUTATIONS = {
    "flush the objects": (REPOSITORY, "durable.flushing(drafts)", "durable.flushing([])", ALONE),
    "flush their directories": (REPOSITORY, "durable.flush_path(directory)\n", "pass\n", ALONE),
    "flush an attachment": (REPOSITORY, "durable.flush(file.fileno())", "pass", ALONE),
    "flush a ref": (REFS, 'durable.flushing([f"{path}.lock" for path in locked])', "durable.flushing([])", ALONE),
    "flush a ref's directory": (REFS, "durable.flush_paths(directories)", "pass", ALONE),
    "flush a new directory": (DURABLE, "0o700)\n        flush_path(os.path.dirname(path))", "0o700)", ALONE),
    "flush a key's name": (DURABLE, "path)\n    flush_path(os.path.dirname(path))", "path)", ALONE),
    "flush a fetch": ("gitbus/sync/transport/remote.py", "self.repository.flush_packs()", "pass", TOGETHER),
    "flush the hub's files": (REPOSITORY, '"core.fsync": "all"', '"core.fsync": "none"', TOGETHER),
    "flush the hub's directories": ("hooks/post-receive", 'sync "$@"', ":", TOGETHER),
    "flush what a kill left": (REPOSITORY, 'durable.flush_path(f"{self.path}/objects")', "pass", ALONE),
    "flush packed refs": ("gitbus/committer/upkeep.py", "durable.flush_path(repository.path)", "pass", REPACK),
    "index what a crash left": (
        *("gitbus/log/recovery.py", "filter(branches.is_channel, differing)", "()"),
        "faults/test_crashes.py::test_a_write",
    ),
    "the signature matches": (
        *(SSHSIG, "not _matches(raw_key, signature, _signed_data(payload))", "False"),
        "faults/test_parsers.py::test_no_change_to_a_commit_or_its_signature_is_accepted",
    ),
    "the signature is canonical": (SSHSIG, " or _armour(raw_key, signature) != armoured", "", JUDGE),
    "the key is the author's": (
        REGISTRY,
        "(commit.name, commit.email) != (holder.name, key.principal)",
        "False",
        JUDGE,
    ),
    "the key is in force": (REGISTRY, "if key.ended:", "if False:", JUDGE),
    "an ended key signs no more": (TRUST, "if key.accepted is None:", "if True:", JUDGE),
    "the branch is its own": (TRUST, 'found.one("Channel") != branch', "False", JUDGE),
    "the cited registry is valid": (TRUST, "if record.reason:", "if False:", JUDGE),
    "a merge carries nothing": (TRUST, "records.check_merge(found)", "pass", JUDGE),
    "hops follow the cause": (TRUST, "(reply.thread, reply.hops) != (thread, hops)", "False", JUDGE),
    "receipts are the machine's": (TRUST, "agent.machine != signer.id", "False", JUDGE),
    "a registry change is allowed": (REGISTRY, "rules.check_change(", "(lambda *_: None)(", JUDGE),
    "a notice": (RETURNS, "[_notice(self._bus, lost)]", "[]", ACCIDENTS),
    "only one notice": (RETURNS, "key=_key(lost.id)", 'key=f"{_key(lost.id)}:{bus.clock}"', ACCIDENTS),
    "a notice past max-hops": (RETURNS, 'lost.sender) > bus.state.policy["max-hops"]', "lost.sender) < 0", ACCIDENTS),
    "a notice of quarantine": (RETURNS, " *self._quarantined(after),", "", ACCIDENTS),
    "a finding if no sender is left": ("gitbus/health/status.py", "self._returns.orphans()", "[]", ACCIDENTS),
    "claims in elapsed time": ("gitbus/store/clock.py", "self._base + self._last_read", "time.time()", ACCIDENTS),
}
FORMAT_2, RIGHTS = "unit/trust/test_format_2.py", "unit/registry/test_rights.py"
UNOPENED = "e2e/test_sealed.py::test_a_file_that_does_not_open_is_no_mail_and_its_sender_is_told"
MISPLACED = "e2e/test_redaction.py::test_a_redaction_that_misstates_the_sender_or_predates_the_message_hides_nothing"
SEALED, RULES, REDACTED = (
    "gitbus/format/sealed.py",
    "registry/gitbus_registry/rules.py",
    "gitbus/log/index/redactions.py",
)
ADDRESSING, LEASES = "gitbus/trust/addressing.py", "gitbus/trust/leases.py"
MUTATIONS |= {
    "sealing needs format 2": (TRUST, "state.format > 1 and sealed.", "sealed.", FORMAT_2),
    "a sealed head is fixed": (SEALED, "found.head != SUBJECT.encode()", "False", FORMAT_2),
    "a sealed commit lists no files": (SEALED, ' or found.all("Attachment"):', ":", FORMAT_2),
    "a sealed tree holds only age files": (SEALED, "in range(1, len(blobs)))", "in ())", FORMAT_2),
    "sealed files have limits": (SEALED, "if limits and size >", "if False and size >", FORMAT_2),
    "sealed import claims stay inside": (
        SEALED,
        "    mail.labels = message.without_",
        "    message.without_",
        FORMAT_2,
    ),
    "sealed text names its origin": (SEALED, "!= origin:", "is None:", UNOPENED),
    "sealed text unpacks within limits": (SEALED, "len(body) > limits[0]", "False", UNOPENED),
    "an age header is short": ("gitbus/format/age.py", "0, most) < 0", "0) < 0", UNOPENED),
    "a sealed file is the one listed": ("gitbus/log/unsealing.py", "!= item.blob", "is None", UNOPENED),
    "a sealed note needs format 2": (LEASES, "may_be_sealed=state.format > 1", "may_be_sealed=True", FORMAT_2),
    "a redaction needs format 2": (TRUST, "if state.format < 2:", "if False:", FORMAT_2),
    "a redaction is on its own branch": (TRUST, 'redaction.channel != f"redactions/{signer.name}"', "False", FORMAT_2),
    "a redactor is the sender or a human": (TRUST, "(agent.human or agent.id == redaction.sender)", "True", FORMAT_2),
    "a redactor is the machine's": (TRUST, "agent and agent.machine == signer.id and", "agent and", FORMAT_2),
    "a machine that redacts is an admin": (TRUST, "signer.id and signer.admin)", "signer.id)", FORMAT_2),
    "a redaction names the real sender": (REDACTED, " AND c.sender = r.sender", "", MISPLACED),
    "a redaction follows its message": (REDACTED, " if descends(cited, sent_under)", "", MISPLACED),
    "a limited sender keeps to its list": (
        ADDRESSING,
        "if allowed and name not in",
        "if False and name not in",
        FORMAT_2,
    ),
    "a limited sender's notice is its own": (ADDRESSING, " and name == sender.name", "", FORMAT_2),
    "a limited sender shares nothing": (
        ADDRESSING,
        "and sender.machine in state.limited_machines:",
        "and False:",
        FORMAT_2,
    ),
    "usage is a machine's own": (TRUST, "for key in own}", "for key in report.totals}", FORMAT_2),
    "a limited holder keeps to its list": (LEASES, "if change.task and not may", "if False and not may", FORMAT_2),
    "a limited machine is no admin": (RULES, "holder.admin and state.is_limited(holder.id)", "False", RIGHTS),
    "a limited machine has no human": (RULES, "holder.human and state.is_limited(holder.machine)", "False", RIGHTS),
    "a limited machine keeps its agents": (RULES, "if limited and new.machine != signer.id", "if False", RIGHTS),
    "a limited machine changes no channel": (RULES, "Channel) and not limited", "Channel)", RIGHTS),
    "a limited machine retires no other": (RULES, "if limited or not machine", "if not machine", RIGHTS),
    "an admin invite has one use": (RULES, " or holder.uses > 1", "", RIGHTS),
    "an admin invite is not limited": (RULES, "(holder.limited or holder.uses", "(holder.uses", RIGHTS),
    "an admin invite is an admin's": (RULES, " or not state.machines[holder.machine].admin", "", RIGHTS),
    "only an admin invite admits an admin": (RULES, " or machine.admin != invite.admin", "", RIGHTS),
    "a list needs a limited invite": (RULES, "holder.to and not holder.limited", "False", RIGHTS),
    "a grant is fixed": (RULES, "if before.format == 1:", "if True:", RIGHTS),
    "the format never falls": (RULES, "after.format < before.format", "False", RIGHTS),
    "a repair has the highest format": (RULES, "after.format != max(side.format for side in sides)", "False", RIGHTS),
}
PLANS, GRAPHS = "faults/system/test_plan_schedules.py", "unit/trust/test_task_graphs.py"
MUTATIONS |= {
    "a blocked task cannot be claimed": (
        "gitbus/tasks/claims.py",
        "if task.is_blocked(time.time()):",
        "if False:",
        PLANS,
    ),
    "a blocked task is in no inbox": (
        "gitbus/log/index/indexer.py",
        "if message.schedule.can_block:",
        "if False:",
        PLANS,
    ),
    "a retry cites the latest failure": (
        LEASES,
        "(before.state, before.last) != (FAILED, change.failure)",
        "before.state != FAILED",
        GRAPHS,
    ),
    "a retry follows only a failure": (
        LEASES,
        "(before.state, before.last) != (FAILED, change.failure)",
        "before.last != change.failure",
        GRAPHS,
    ),
    "a retry is the submitter's or a human's": (LEASES, ", leases.RETRY) and", ") and", GRAPHS),
    "a retry needs format 2": (LEASES, "leases.CLOSE) and state.format < 2", "leases.CLOSE) and False", GRAPHS),
}
RETENTION, DROPS = "faults/system/test_retention.py", "integration/slow/test_volumes.py"
REWRITING, REMOVAL, COVERAGE = (f"gitbus/volumes/{name}.py" for name in ("rewriting", "retention", "coverage"))
NO_TRACE = "e2e/test_volumes.py::test_a_drop_leaves_no_trace_but_its_archive"
VOLUMES = "unit/trust/test_volumes.py"
SLIPPED = f"{DROPS}::test_mail_that_slips_in_as_the_drop_is_recorded_is_not_doubled"
MUTATIONS |= {
    "mail that a drop left out is written again": (
        REMOVAL,
        "rewriting.write_again(bus, batch, left_out)",
        "",
        RETENTION,
    ),
    "mail that a drop covered is not": (COVERAGE, "(commit.branch, commit.id) in reached or ", "", RETENTION),
    "marks are written again": (REWRITING, "for mark in left_out.marks)", "for mark in ())", RETENTION),
    "a forced drop tells the senders": (REMOVAL, "if record.volume in news]", "if False]", RETENTION),
    "dropped branches are deleted here": (REMOVAL, "bus.repository.delete_refs(refs)", "pass", RETENTION),
    "dropped branches are deleted there": (REMOVAL, "left = self.on_remote()", "left = []", RETENTION),
    "dropped text leaves the index's file": (REMOVAL, "bus.index.shrink()", "pass", NO_TRACE),
    "a task that may be claimed is not sent again": (
        REWRITING,
        "row.synced or may_have_left or task.last",
        "False",
        SLIPPED,
    ),
    "a commit is in its state's volume": (TRUST, "if volume != state.volume and", "if False and", VOLUMES),
    "only dropped mail is replaced": (TRUST, "replaces.volume > state.dropped", "replaces.volume < 0", VOLUMES),
    "a cause in an earlier volume is not awaited": (TRUST, " or reply.cause_volume:", ":", VOLUMES),
    "volumes change one at a time": (RULES, "    _check_volumes(before, after, changed)\n", "", VOLUMES),
    "a ledger has begun": (LEASES, "if change.volume > state.volume +", "if 0 > state.volume +", VOLUMES),
    "a rebuilt index learns what was pushed": (REMOVAL, "batch.indexer.mark_synced(channel, [tip])", "pass", SLIPPED),
}
# The schedules can fail in many ways, so these must fail in the right one.
COMPLAINTS = {
    "a notice": "no notice for",
    "only one notice": "more than one notice for",
    "a notice past max-hops": "a notice is held",
    "a notice of quarantine": "no notice for|no status reports",
    "a finding if no sender is left": "no status reports",
    "claims in elapsed time": "two live holders",
    "mail that a drop left out is written again": "lost",
    "mail that a drop covered is not": "dropped history is back",
    "a forced drop tells the senders": "no notice for",
}


def test_each_mutation_still_fits_the_source():
    assert [name for name, (path, text, _, _) in MUTATIONS.items() if text not in (ROOT / path).read_text()] == []


@pytest.mark.parametrize("name", MUTATIONS if SOAK else ["the key is the author's"])
def test_a_check_notices_the_loss_of(scratch, name):
    path, text, replacement, test = MUTATIONS[name]
    for part in ("gitbus", "registry", "notify", "process", "hooks", "tests"):
        shutil.copytree(ROOT / part, scratch / part)
    shutil.copy(ROOT / "pyproject.toml", scratch)
    (scratch / path).write_text((ROOT / path).read_text().replace(text, replacement))
    search_path = os.pathsep.join(str(scratch / part) for part in ("", "registry", "notify", "process"))
    short_form = {"GITBUS_SOAK": "0", "GITBUS_SEED": "0", "GITBUS_SCHEDULES": "0-39"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", "--tb=short", f"tests/{test}"],
        env={**os.environ, "PYTHONPATH": search_path, **short_form},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "1 failed" in done.stdout and "Timeout" not in done.stdout, done.stdout[-3000:]
    assert FLUSHING not in test or "a power cut in" in done.stdout, done.stdout[-3000:]
    print(complaint := next(line for line in done.stdout.splitlines() if line.startswith("E "))[:200])
    assert re.search(COMPLAINTS.get(name, ""), complaint)
    tally["mutations: removed flushes and rules that turned a check red"] += 1
