"""A second reader of a bus, written from docs/format.md. It must import nothing from gitbus.

It trusts the registry branch to be valid and linear, and recurses, so it suits short histories only.
It holds no private key: outside_sealed opens what is sealed.
"""

import base64
import hashlib
import re
import subprocess
from functools import cache
from urllib.parse import unquote

import yaml
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

COMMIT = re.compile(
    rb"tree \w{40}\n(?:parent \w{40}\n)*author (?P<who>(?P<author>[^\n]+) (?P<date>\d+) \+0000)\n"
    rb"committer (?P=who)\n(?P<header>gpgsig (?P<armor>[^\n]+\n(?: [^\n]+\n)+))\n(?P<message>.*)",
    re.S,
)
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
ENTRY = re.compile(r"(machines|agents|invites|channels)/(.+)\.yaml")
ARCHIVED = re.compile(r"retired/[0-9a-f]{2}/(machines|agents|invites)\.(.+)\.yaml")
NUMBER = r"0|[1-9]\d{0,14}"
IMPORT_CLAIMS = ("imported-from", "imported-to", "imported-date")
LABELS = ("task", "runtime", "claim", "quiet", "notice", *IMPORT_CLAIMS)
CONTENT = ("subject", "body", "act", "in_reply_to", "urgent", "needs_human", "files", *LABELS)
CHANNELS = ("inbox/", "channel/", "receipts/", "redactions/")
POLICY = {"max-hops": 12, "max-body": 1 << 20, "max-attachment": 64 << 20, "max-attempts": 3}


class Quarantined(Exception):
    pass


class Pending(Exception):
    pass


def need(condition, rule, otherwise=Quarantined):
    if not condition:
        raise otherwise(rule)


def name_of(entry_id):
    return entry_id[:-13]


def in_volume(branch):
    """A branch's volume, and its name without that."""
    match = re.fullmatch(r"v([2-9]|[1-9]\d{1,14})/(.*)", branch)
    return (int(match[1]), match[2]) if match else (1, branch)


def strings(*values):
    return b"".join(len(value).to_bytes(4, "big") + value for value in values)


def signer(raw, commit):
    """The public key, as the registry spells it, that signed a commit in the one allowed encoding."""
    blob = base64.b64decode(b"".join(commit["armor"].splitlines()[1:-1]))
    public, signature = blob[33:65], blob[-64:]
    key, scope = strings(b"ssh-ed25519", public), strings(b"git", b"", b"sha512")
    text = base64.b64encode(b"SSHSIG\0\0\0\1" + strings(key) + scope + strings(strings(b"ssh-ed25519", signature)))
    lines = [b"-----BEGIN SSH SIGNATURE-----", *re.findall(b".{1,70}", text), b"-----END SSH SIGNATURE-----\n"]
    need(commit["armor"] == b"\n ".join(lines), "signature encoding")
    digest = hashlib.sha512(raw[: commit.start("header")] + raw[commit.end("header") :]).digest()
    Ed25519PublicKey.from_public_bytes(public).verify(signature, b"SSHSIG" + scope + strings(digest))
    return "ssh-ed25519 " + base64.b64encode(key).decode()


def split(message):
    head, _, block = message.rpartition(b"\n\n")
    return head, parse_trailers(block)


def parse_trailers(block):
    need(len(block) <= 65536 and re.fullmatch(rb"([A-Za-z][A-Za-z0-9-]*: [!-~]([ -~]*[!-~])?\n)+", block), "trailers")
    trailers = {}
    for line in block.decode().splitlines():
        name, value = line.split(": ", 1)
        trailers.setdefault(name.lower(), []).append(value)
    return trailers


def one(trailers, name):
    need(len(trailers.get(name, [])) <= 1, f"{name} repeats")
    return trailers.get(name, [None])[0]


def flag(trailers, name):
    need(one(trailers, name) in (None, "true"), name)
    return name in trailers


def clean(text):
    text = CONTROL.sub("?", text.replace("\r\n", "\n"))
    return re.sub("(?m)^---", "- --", text).replace("- >8", "- > 8")


def layout(subject, body):
    """The head and the `Body` trailer that a subject and a body must have."""
    size = len(body.encode())
    if body in (subject, subject + "\n"):
        return subject, f"0 {size}"
    if size <= 16384 and body == clean(body):
        return subject + "\n\n" + body.removesuffix("\n"), f"{len(subject.encode()) + 2} {size}"
    excerpt = clean(body.encode()[:1024].decode(errors="ignore"))
    return f"{subject}\n\n{excerpt}\n[the exact text is the file body in this commit]", "tree"


def check_text(subject, body, state):
    need(0 < len(subject) <= 400 and subject == subject.strip() and b"\n" not in subject, "subject")
    need(subject.decode() == clean(subject.decode()), "subject")
    need(body.strip() and len(body) <= state["max-body"], "body")


def check_attachment(name, data, state):
    need(len(data) <= state["max-attachment"] and len(name.encode()) <= 255, "attachment limits")
    need(name not in (".", "..") and not re.search(r"[/\\\t\n]|- >8", name) and not CONTROL.search(name), "name")


def check_sealed_size(data, limit):
    need(len(data) <= limit + limit // 1024 + 262144, "size of a sealed file")


def envelope(trailers):
    """What a message's trailers say, whether or not it is sealed."""
    act, key, clock = (one(trailers, name) or "" for name in ("act", "key", "clock"))
    need(key and re.fullmatch("[a-z][a-z-]{0,31}", act) and re.fullmatch(NUMBER, clock), "trailers")
    return {
        **{name: unquote(one(trailers, name) or "") for name in LABELS},
        "urgent": flag(trailers, "urgent"),
        "needs_human": flag(trailers, "needs-human"),
        "act": act,
        "key": unquote(key),
        "clock": int(clock),
        "in_reply_to": one(trailers, "in-reply-to"),
    }


def earlier_volumes(trailers, volume, state):
    """The cause and the replaced message that a message names in earlier volumes, each as (id, volume) or None."""
    named, replaced = (one(trailers, name) if volume > 1 else None for name in ("cause-volume", "replaces"))
    if named:
        need("in-reply-to" in trailers and re.fullmatch(NUMBER, named) and 0 < int(named) < volume, "cause's volume")
    if replaced:
        need(re.fullmatch(f"[0-9a-f]{{40}} ({NUMBER})", replaced), "replaces")
        need(0 < int(replaced[41:]) <= state["dropped"], "replaces what is kept")
    return {
        "far_cause": named and (one(trailers, "in-reply-to"), int(named)),
        "replaces": replaced and (replaced[:40], int(replaced[41:])),
    }


def plain_content(text, head, trailers, files, state):
    if (place := one(trailers, "body") or "") == "tree":
        body = files.pop("body", b"")
    else:
        offset, length = map(int, place.split())
        body = text[offset : offset + length]
    subject = head.split(b"\n")[0]
    check_text(subject, body, state)
    need(layout(subject.decode(), body.decode()) == (head.decode(), place), "head")
    attached = []
    for n, value in enumerate(trailers.get("attachment", []), 1):
        number, size, name = value.split(" ")
        name, data = unquote(name), files.pop(f"files/{n}", None)
        need(n <= 32 and data is not None and (number, size) == (str(n), str(len(data))), "attachment")
        check_attachment(name, data, state)
        attached.append((name, data))
    need(not files, "stray file")
    return {
        "subject": subject.decode(),
        "body": body.decode(),
        "files": tuple(attached),
        "sealed": (),
        "private": False,
    }


def sealed_content(head, trailers, files, state):
    """No text, and under `sealed` the age files: the message, then its attachments."""
    need(state["format"] >= 2, "sealed in format 1")
    need(head == b"Sealed message" and "attachment" not in trailers, "sealed head")
    paths = ["message.age", *(f"files/{n}.age" for n in range(1, len(files)))]
    need(set(files) == set(paths) and len(paths) <= 33, "sealed tree")
    for path, data in files.items():
        check_sealed_size(data, state["max-body" if path == "message.age" else "max-attachment"])
    return {
        "subject": None,
        "body": None,
        "files": (),
        "sealed": tuple(files[path] for path in paths),
        "private": flag(trailers, "private"),
        "imported-to": "",
        "imported-date": "",
    }


def note_in(files, state):
    """The note in a tree that may hold one: text, the bytes of an age file, or None."""
    if state["format"] >= 2 and set(files) == {"note.age"}:
        check_sealed_size(files["note.age"], state["max-body"])
        return files["note.age"]
    need(set(files) <= {"note"} and len(files.get("note", b"")) <= state["max-body"], "note")
    return files["note"].decode() if files else None


def addressees(channel, sender, state):
    """Who a channel's mail is for, unless it is quiet or imported."""
    kind, to = channel.split("/", 1)
    if kind == "inbox":
        return {agent for agent in state["agents"] if name_of(agent) == to}
    return state["groups"][to] - {sender}


class Reader:
    def __init__(self, clone, refs="refs/remotes/origin/"):
        self.clone = clone
        self.git, self.state, self.judge, self.position = map(cache, (self.git, self.state, self.judge, self.position))
        self.states = self.words("rev-list", refs + "registry")
        self.latest = self.state(self.states[0])
        self.parents, self.branches = {}, {}
        for ref in self.words("for-each-ref", "--format=%(refname)", refs):
            branch = re.sub(r"^(v\d+/)?lanes/[^/]+/", r"\1", ref.removeprefix(refs))
            volume, channel = in_volume(branch)
            if volume > self.latest["dropped"] and channel.startswith(CHANNELS):
                for commit, *parents in map(str.split, self.git("rev-list", "--parents", ref).decode().splitlines()):
                    self.parents[commit] = parents
                    self.branches.setdefault(commit, set()).add(branch)
        self.present = set(self.words("rev-list", "--all"))
        judged = {commit: self.judge(commit) for commit in self.parents}
        self.verdicts = {commit: found["verdict"] for commit, found in judged.items()}
        self.marks = {mark for found in judged.values() for mark in found.get("marks", ())}
        first = {}
        for _, commit in sorted((found["clock"], commit) for commit, found in judged.items() if "clock" in found):
            first.setdefault(judged[commit]["identity"], judged[commit])
        self.transcript = sorted(first.values(), key=lambda m: (self.position(m["id"]), m["clock"], m["id"]))
        redactions = (found["redaction"] for found in judged.values() if "redaction" in found)
        self.redactions = sorted(filter(self.counts, redactions), key=lambda r: (r["date"], r["id"]))

    def git(self, *words):
        return subprocess.run(["git", "-C", self.clone, *words], capture_output=True, check=True).stdout

    def words(self, *words):
        return self.git(*words).decode().split()

    def entries(self, commit):
        """Each entry of a registry commit, with the folder of its signer list, its kind and its id or name."""
        archive = self.settings(commit)["format"] != "1"
        for line in self.git("ls-tree", "-r", commit).decode().splitlines():
            _, _, blob, path = line.split(maxsplit=3)
            if match := ENTRY.fullmatch(path) or (archive and ARCHIVED.fullmatch(path)):
                entry = yaml.load(self.git("cat-file", "blob", blob), yaml.BaseLoader)
                yield path[: match.start(1)], match[1], match[2], entry

    def settings(self, commit):
        return yaml.load(self.git("show", f"{commit}:bus.yaml"), yaml.BaseLoader)

    def signer_lists(self, commit):
        """What each `allowed_signers` of a registry commit must hold, by path."""
        lists = {}
        for folder, _, _, entry in self.entries(commit):
            lines = (f'{key["principal"]} namespaces="git" {key["public"]}\n' for key in entry.get("keys", ()))
            lists.setdefault(folder + "allowed_signers", []).extend(lines)
        return {path: "".join(sorted(lines)).encode() for path, lines in lists.items()}

    def state(self, commit):
        """A registry state: the current entries by kind, and under `ever` the retired ones too."""
        state = {"machines": {}, "agents": {}, "invites": {}, "channels": {}, "keys": {}}
        ever = state["ever"] = {kind: {} for kind in state}
        for _, kind, name, entry in self.entries(commit):
            state["keys"] |= {key["public"]: (kind, entry, key) for key in entry.get("keys", ())}
            ever[kind][name] = entry
            if entry.get("retired") != "true":
                state[kind][name] = entry
        settings, agents = self.settings(commit), state["agents"]
        state["format"] = int(settings["format"])
        volumes = settings if state["format"] >= 2 else {}
        state["volume"], state["dropped"] = int(volumes.get("volume", 1)), int(volumes.get("dropped", 0))
        state["humans"] = {agent for agent, entry in agents.items() if entry.get("human") == "true"}
        invites = ever["invites"] if state["format"] >= 2 else {}
        admitted = {machine: invites.get(entry.get("invite"), {}) for machine, entry in state["machines"].items()}
        state["limited"] = {
            m: invite.get("to", []) for m, invite in admitted.items() if invite.get("limited") == "true"
        }
        state["groups"] = {
            **{name: set(entry.get("members", ())) & set(agents) for name, entry in state["channels"].items()},
            "all": {agent for agent, entry in agents.items() if entry["machine"] not in state["limited"]},
            "human": state["humans"],
        }
        return state | {name: int(settings.get("policy", {}).get(name, default)) for name, default in POLICY.items()}

    def judge(self, commit):
        try:
            return {"verdict": "valid", **self.check(commit)}
        except Pending:
            return {"verdict": "pending"}
        except (Quarantined, InvalidSignature, ValueError):
            return {"verdict": "quarantined"}

    def authentic(self, commit, branches):
        raw = self.git("cat-file", "commit", commit)
        need(parts := COMMIT.fullmatch(raw), "headers")
        public = signer(raw, parts)
        head, trailers = split(parts["message"])
        branch, cited = one(trailers, "channel"), one(trailers, "registry")
        need(branch in branches and re.fullmatch("[0-9a-f]{40}", cited or ""), "channel and registry")
        need(cited in self.states, "registry state", Pending)
        state = self.state(cited)
        need(public in state["keys"], "unknown key")
        kind, holder, key = state["keys"][public]
        need("ended" not in key, "ended key")
        need(parts["author"].decode() == f"{name_of(holder['id'])} <{key['principal']}>", "author")
        latest = self.latest["keys"][public][2]
        if "ended" in latest:
            listed = latest["ended"].get(branch, [])
            if not any(commit in self.words("rev-list", tip) for tip in listed if tip in self.present):
                need(all(tip in self.present for tip in listed), "listed commit", Pending)
                raise Quarantined("signed after its key ended")
        files = {}
        for line in self.git("ls-tree", "-r", commit).decode().splitlines():
            mode, _, blob, path = line.split(maxsplit=3)
            need(mode == "100644", "file mode")
            files[path] = self.git("cat-file", "blob", blob)
        return parts, head, trailers, state, kind, holder, files

    def check(self, commit):
        parts, head, trailers, state, kind, holder, files = self.authentic(commit, self.branches[commit])
        (volume, branch), cited = in_volume(one(trailers, "channel")), one(trailers, "registry")
        is_merge = len(self.parents[commit]) > 1
        need(volume <= state["volume"] if is_merge else volume == state["volume"], "volume")
        if is_merge:
            need(kind == "machines" and head == b"Merge" and not files, "merge")
            return {}
        if branch.startswith("receipts/"):
            need(kind == "machines" and branch == f"receipts/{name_of(holder['id'])}" and not files, "receipt")
            return {"marks": self.receipt(head, holder["id"], cited)}
        if branch.startswith("redactions/"):
            need(kind == "machines" and branch == f"redactions/{name_of(holder['id'])}", "redaction")
            found = {"id": commit, "channel": branch, "registry": cited, "date": int(parts["date"])}
            return {"redaction": found | self.redaction(head, trailers, files, holder, state)}
        need(kind == "agents", "signer")
        message = envelope(trailers) | {"id": commit, "channel": branch, "sender": holder["id"], "registry": cited}
        message |= {"volume": volume, **earlier_volumes(trailers, volume, state)}
        if one(trailers, "body") == "sealed":
            message |= sealed_content(head, trailers, files, state)
        else:
            message |= plain_content(parts["message"], head, trailers, files, state)
        content = "sealed" if message["sealed"] else tuple(message[name] for name in CONTENT)
        message["identity"] = (holder["id"], branch, message["key"], content)
        return message | self.route(message, trailers, state)

    def redaction(self, head, trailers, files, machine, state):
        need(state["format"] >= 2 and head == b"Redaction", "redaction head")
        message, sender, by = (one(trailers, name) or "" for name in ("message", "sender", "by"))
        need(re.fullmatch("[0-9a-f]{40}", message), "message")
        need(all(re.fullmatch("[a-z0-9._-]{1,77}", entry_id) for entry_id in (sender, by)), "ids")
        agent = state["ever"]["agents"].get(by, {})
        as_agent = agent.get("machine") == machine["id"] and (by == sender or agent.get("human") == "true")
        need(as_agent or (by == machine["id"] and machine.get("admin") == "true"), "right to redact")
        return {"message": message, "sender": sender, "by": by, "note": note_in(files, state)}

    def counts(self, redaction):
        message = self.judge(redaction["message"]) if redaction["message"] in self.parents else {}
        earlier = self.words("rev-list", redaction["registry"])
        return message.get("sender") == redaction["sender"] and message["registry"] in earlier

    def covering(self, message):
        """The redaction that is shown in place of a message, or None."""
        return next((r for r in self.redactions if self.judge(r["message"])["identity"] == message["identity"]), None)

    def receipt(self, head, machine, cited):
        if head.split(b"\n")[0] == b"Presence":
            need(re.fullmatch(rb"Presence(\n(\n[a-z][a-z-]{0,31} [a-z0-9._-]{1,77}){1,10000})?", head), "presence")
            for kind, name in map(str.split, head.decode().splitlines()[2:]):
                own = self.state(cited)["ever"]["agents"].get(name, {}).get("machine") == machine
                need(own or kind not in ("busy", "idle", "stopped"), "another machine's agent")
            return []
        need(re.fullmatch(rb"Receipts\n(\n\S+ \S+ [0-9a-f]{40}){1,1000}", head), "receipt head")
        marks = [tuple(line.split()) for line in head.decode().splitlines()[2:]]
        agents, earlier = self.state(cited)["ever"]["agents"], self.words("rev-list", cited)
        for mark, agent, _ in marks:
            need(agents.get(agent, {}).get("machine") == machine, "another machine's agent")
            need(mark != "released" or agents[agent].get("human") == "true", "released by an agent")
        return [m for m in marks if m[2] not in self.parents or one(self.trailers(m[2]), "registry") in earlier]

    def trailers(self, commit):
        return split(self.git("cat-file", "commit", commit))[1]

    def route(self, message, trailers, state):
        kind, to = message["channel"].split("/", 1)
        sender, cause, human = message["sender"], message["in_reply_to"], message["sender"] in state["humans"]
        need(one(trailers, "to") == to, "to")
        need(kind == "inbox" or to in state["groups"], "no such group")
        recipients = addressees(message["channel"], sender, state)
        need(kind != "inbox" or recipients, "no such agent")
        if listed := state["limited"].get(state["agents"][sender]["machine"]):
            need(to in listed or (to == name_of(sender) and message["notice"]), "not in the invite's list")
        elif kind == "channel" and to not in ("all", "human"):
            need(sender in state["groups"][to] or human or message["task"] or message["imported-from"], "not a member")
        thread, hops = message["id"], 0
        if message["far_cause"]:
            thread, hops = one(trailers, "thread") or "", one(trailers, "hops") or ""
            need(re.fullmatch("[0-9a-f]{40}", thread) and re.fullmatch(NUMBER, hops), "thread and hops")
            hops = int(hops)
        elif cause:
            need(cause in self.parents, "cause", Pending)
            need("body" in (before := self.trailers(cause)), "the cause is no message")
            its_volume = in_volume(before.get("channel", [""])[0])[0]
            need(message["volume"] in (1, its_volume), "the cause is in another volume")
            thread, hops = one(before, "thread") or cause, 0 if human else int(one(before, "hops") or 0) + 1
        need(
            (one(trailers, "thread"), one(trailers, "hops")) == ((thread, str(hops)) if cause else (None, None)), "hops"
        )
        silent = message["imported-from"] or (message["quiet"] and cause)
        if silent:
            recipients = set()
        held = not silent and (message["needs_human"] or hops > state["max-hops"])
        return {"thread": thread, "hops": hops, "recipients": recipients, "needs_release": held}

    def position(self, commit):
        found, before = self.judge(commit), [self.position(parent) for parent in self.parents[commit]]
        if "clock" not in found:
            return max(before, default=0)
        if (cause := found["in_reply_to"]) in self.parents and self.judge(cause).get("volume") == found["volume"]:
            before.append(self.position(cause))
        return max(found["clock"], max(before, default=0) + 1)

    def marked(self, mark, message):
        ids = {message["id"], message["replaces"] and message["replaces"][0]} - (self.parents.keys() - {message["id"]})
        return {agent for kind, agent, marked in self.marks if kind == mark and marked in ids}

    def replies(self, message):
        far = message["replaces"] or ()
        return [m for m in self.transcript if m["in_reply_to"] == message["id"] or m["far_cause"] == far]

    def held(self, message):
        return message["needs_release"] and not self.marked("released", message)

    def unreadable(self, message):
        """The recipients whose `unreadable` mark counts."""
        marked = self.marked("unreadable", message) if message["sealed"] else set()
        return (marked & message["recipients"]) - self.marked("read", message)

    def undeliverable(self, message):
        """Whether no recipient has read or answered a message, and none can. Claims of tasks are not looked at."""
        recipients, current = message["recipients"], set(self.latest["agents"])
        answered = {m["sender"] for m in self.replies(message) if m["act"] != "agree"}
        reached = recipients & (self.marked("read", message) | answered)
        return bool(recipients) and not reached and recipients & current <= self.unreadable(message)

    def unread(self, name):
        (agent,) = (agent for agent in self.latest["agents"] if name_of(agent) == name)
        mail = [m for m in self.transcript if agent in (self.latest["humans"] if self.held(m) else m["recipients"])]
        mail = [m for m in mail if agent not in self.marked("read", m) | self.unreadable(m)]
        return sorted(mail, key=lambda m: not m["urgent"])
