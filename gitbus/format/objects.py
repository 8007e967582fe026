"""Git objects as bytes: building them, and reading them strictly."""

import hashlib
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from . import Invalid, sshsig

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
FILE_MODE = b"100644"
TREE_MODE = b"40000"

_PARENTS = re.compile(rb"tree [0-9a-fA-F]{40}\n((?:parent [0-9a-fA-F]{40}\n)*)")
_HEADERS = re.compile(
    rb"(tree ([0-9a-f]{40})\n(?:parent [0-9a-f]{40}\n)*"
    rb"author (([a-z0-9._-]+) <([a-z0-9._@-]+)> (0|[1-9][0-9]{0,10}) \+0000)\ncommitter \3\n)"
    # Bounded, since matching costs hundreds of bytes for each line, and anybody can write these.
    rb"gpgsig ([^\n]*(?:\n [^\n]*){0,64})\n\n"
)
_TREE_ENTRY = re.compile(rb"(100644|40000) ([A-Za-z0-9_][A-Za-z0-9._-]*)\0(.{20})", re.DOTALL)


class Object(NamedTuple):
    id: str
    kind: str
    data: bytes


class Objects(Protocol):
    """Read access to a repository. Both methods give None for an object that is absent or of another kind."""

    def read(self, object_id: str, kind: str) -> bytes | None: ...

    def size(self, object_id: str, kind: str) -> int | None: ...


class Signer(NamedTuple):
    name: str
    email: str
    key: sshsig.SigningKey


class Commit(NamedTuple):
    """A well-formed commit with a good signature by `public`."""

    tree: str
    parents: tuple[str, ...]
    name: str
    email: str
    date: int
    public: str
    text: bytes


def header(kind: str, size: int) -> bytes:
    return b"%s %d\0" % (kind.encode(), size)


def make(kind: str, data: bytes) -> Object:
    return Object(hashlib.sha1(header(kind, len(data)) + data).hexdigest(), kind, data)


def make_commit(signer: Signer, date: int, tree: str, parents: Sequence[str], text: bytes) -> Object:
    who = f"{signer.name} <{signer.email}> {date} +0000"
    parent_lines = "".join([f"parent {parent}\n" for parent in parents])
    headers = f"tree {tree}\n{parent_lines}author {who}\ncommitter {who}\n".encode()
    signature = signer.key.sign(headers + b"\n" + text).replace(b"\n", b"\n ")
    return make("commit", b"%sgpgsig %s\n\n%s" % (headers, signature, text))


def make_trees(blobs: Mapping[str, str]) -> list[Object]:
    """The trees that hold these blob ids at these paths. The root comes last."""
    return edit_tree(lambda tree: b"", EMPTY_TREE, blobs)


def edit_tree(read: Callable[[str], bytes], tree: str, blobs: Mapping[str, str | None]) -> list[Object]:
    """Return the new trees that put these blob ids at these paths, or remove those that are None. The root is last."""
    # Git sorts a folder as if its name ended in a slash.
    entries = {
        name.decode() + "/" * (mode == TREE_MODE): id.hex() for mode, name, id in _TREE_ENTRY.findall(read(tree))
    }
    changes: dict[str, str | None] = {}
    folders: dict[str, dict[str, str | None]] = {}
    for path, blob in blobs.items():
        name, slash, rest = path.partition("/")
        if slash:
            folders.setdefault(name + slash, {})[rest] = blob
        else:
            changes[name] = blob
    trees = []
    for name, inner in folders.items():
        edited = edit_tree(read, entries.get(name, EMPTY_TREE), inner)
        changes[name] = edited[-1].id if edited[-1].data else None
        trees += edited if edited[-1].data else []
    lines = (
        b"%s %s\0%s" % (TREE_MODE if name.endswith("/") else FILE_MODE, name.rstrip("/").encode(), bytes.fromhex(id))
        for name, id in sorted({**entries, **changes}.items())
        if id
    )
    return [*trees, make("tree", b"".join(lines))]


def blob_in(objects: Objects, tree: str, name: str, most_bytes: int) -> str | None:
    """Find one file directly in a tree, whatever else that holds."""
    data = objects.read(tree, "tree") if (objects.size(tree, "tree") or 0) <= most_bytes else None
    entries = _TREE_ENTRY.findall(data or b"")
    return next((id.hex() for mode, found, id in entries if (mode, found) == (FILE_MODE, name.encode())), None)


def parents_of(raw: bytes) -> tuple[str, ...]:
    """The parents as git reads them, so that history can be walked through an invalid commit."""
    found = _PARENTS.match(raw)
    return tuple(found[1].decode().lower().split()[1::2]) if found else ()


def tree_and_text(raw: bytes) -> tuple[str, bytes]:
    """Split a commit without checking it."""
    return raw[5:45].decode(errors="replace"), raw.partition(b"\n\n")[2]


def author_of(raw: bytes) -> str:
    """Return the name on a commit that has been verified."""
    return raw.partition(b"\nauthor ")[2].partition(b" ")[0].decode()


def date_of(raw: bytes) -> int:
    """Return the date that a commit claims, or 0 if it is not one that gitbus writes. Nothing is verified."""
    found = _HEADERS.match(raw)
    return int(found[6]) if found else 0


def verify_commit(raw: bytes) -> Commit:
    found = _HEADERS.match(raw)
    if not found:
        if b"\ngpgsig " not in raw.partition(b"\n\n")[0]:
            raise Invalid("unsigned", "the commit has no signature")
        raise Invalid("malformed", "the commit's headers are not those that gitbus writes")
    text = raw[found.end() :]
    public = sshsig.verify(found[7].replace(b"\n ", b"\n"), found[1] + b"\n" + text)
    name, email = found[4].decode(), found[5].decode()
    return Commit(found[2].decode(), parents_of(raw), name, email, int(found[6]), public, text)


def list_tree(objects: Objects, tree: str, most_files: int, depth: int = 1) -> dict[str, str]:
    """Blob ids by path. Only plain files are allowed, at most `depth` folders deep."""
    if tree == EMPTY_TREE:
        return {}
    size = objects.size(tree, "tree")
    if size is None or size > most_files * 300:
        raise Invalid("bad_tree", "the tree is missing or too large")
    data = objects.read(tree, "tree") or b""
    entries = _TREE_ENTRY.findall(data)
    folders = {name.decode(): id.hex() for mode, name, id in entries if mode == TREE_MODE}
    # What the pattern skipped is missing from the sum.
    if sum(map(len, itertools.chain.from_iterable(entries))) + 2 * len(entries) != len(data) or (folders and not depth):
        raise Invalid("bad_tree", "the tree holds something other than plain files")
    blobs = {name.decode(): id.hex() for mode, name, id in entries if mode == FILE_MODE}
    names = [name + b"/" if mode == TREE_MODE else name for mode, name, _ in entries]
    if names != sorted(names) or len(blobs.keys() | folders.keys()) < len(entries):
        raise Invalid("bad_tree", "the tree is not in git's order")
    for folder, inner in folders.items():
        if max(len(blobs), len(entries)) <= most_files:
            listed = list_tree(objects, inner, most_files, depth - 1)
            blobs.update({f"{folder}/{path}": blob for path, blob in listed.items()})
    if max(len(blobs), len(entries)) > most_files:
        raise Invalid("bad_tree", "the tree holds too many files")
    return dict(sorted(blobs.items())) if folders else blobs
