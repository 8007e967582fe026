"""The tasks of a bus, from docs/format.md alone. It trusts each `leases` to be linear."""

from contextlib import suppress
from urllib.parse import unquote

from support.outside_reader import Pending, Quarantined, name_of, need, note_in, one

LEASES = "refs/remotes/origin/leases"
LEADS_TO = {"renew": "claimed", "expire": "open", "done": "done", "fail": "failed", "abandon": "failed"}
UNCLAIMED = {"state": "open", "holder": None, "claim": None, "attempts": 0}


def commits(reader, ref):
    """The commits of every kept ledger, oldest first. `ref` is where the first volume's is, or was."""
    for volume in range(reader.latest["dropped"] + 1, reader.latest["volume"] + 1):
        branch = f"v{volume}/leases" if volume > 1 else "leases"
        for commit in reader.words("rev-list", "--reverse", "--ignore-missing", ref.removesuffix("leases") + branch):
            yield volume, branch, commit


def replay(reader, ref):
    """The standing of each task by (id, volume, queue, submitter), and the changes to tasks that applied, by commit."""
    standings, applied, latest = {}, {}, {}
    for volume, branch, commit in commits(reader, ref):
        with suppress(Quarantined, Pending, UnicodeDecodeError):
            _, _, trailers, state, kind, machine, files = reader.authentic(commit, [branch])
            change = {name: unquote(one(trailers, name)) for name in trailers}
            if change["change"] == "close":
                continue
            need(kind == "machines" and state["agents"].get(change["agent"], {}).get("machine") == machine["id"], "who")
            need(not files or change["change"] in ("done", "fail", "cancel"), "tree")
            note = note_in(files, state)
            if change["change"] not in ("take", "release"):
                need(volume <= state["volume"], "volume")
                about = (change["task"], volume, change["queue"], change["submitter"])
                standings[about] = follow(standings.get(about, UNCLAIMED), latest.get(about), commit, change, state)
                latest[about] = commit
                applied[commit] = change | {"note": note}
    return standings, applied


def tasks(reader, ref=LEASES):
    standings, found = replay(reader, ref)[0], {}
    for m in reader.transcript:
        if m["task"] and m["act"] == "request" and not m["in_reply_to"] and not m["imported-from"]:
            standing = standings.get((m["id"], m["volume"], m["channel"], m["sender"]), UNCLAIMED)
            withdrawn = standing["state"] == "open" and reader.covering(m)
            found[m["id"]] = standing | {"state": "cancelled"} if withdrawn else standing
    return found


def endings(reader, ref=LEASES):
    """By task, the change that ended it with a note. `covered` says that a redaction hides the note."""
    hidden = {(m["key"], m["sender"]) for m in reader.transcript if reader.covering(m)}
    told = {(m["key"], m["sender"]) for m in reader.transcript}
    covered_tasks = {m["id"] for m in reader.transcript if reader.covering(m)}

    def is_covered(told_as, task):
        return told_as in hidden if told_as in told else task in covered_tasks

    return {
        change["task"]: change | {"covered": is_covered((commit, change["agent"]), change["task"])}
        for commit, change in replay(reader, ref)[1].items()
        if change["note"] is not None
    }


def follow(before, last, commit, change, state):
    kind, agent, (folder, _, name) = change["change"], change["agent"], change["queue"].partition("/")
    serves = name == name_of(agent) if folder == "inbox" else agent in state["groups"].get(name, ())
    submitted, spent = agent == change["submitter"], before["attempts"] >= state["max-attempts"]
    listed = state["limited"].get(state["agents"][agent]["machine"])
    need(submitted or not listed or name_of(change["submitter"]) in listed, "not listed")
    if kind == "retry":
        need(state["format"] > 1 and (submitted or agent in state["humans"]), "right")
        need(before["state"] == "failed" and change["failure"] == last, "superseded")
        return UNCLAIMED
    need(before["state"] in ("open", "claimed"), "finished")
    if kind == "claim":
        need(serves and not spent, "claim")
        return {"state": "claimed", "holder": name_of(agent), "claim": commit, "attempts": before["attempts"] + 1}
    if kind in ("cancel", "expire"):
        need(submitted or agent in state["humans"], "right")
    else:
        need((submitted or serves) and spent if kind == "abandon" else name_of(agent) == before["holder"], "right")
    need(kind == "cancel" or change["claim"] == before["claim"], "superseded")
    return {**before, "state": LEADS_TO.get(kind, "cancelled")}
