"""What a power cut could leave of a directory, worked out from a trace of the real system calls.

The disk keeps only what POSIX promises: a file's bytes once the file is flushed, and a name once its
directory is. It may also keep any name sooner. The directory must be empty when the trace starts.
"""

import os
import re
import shutil
from typing import NamedTuple

_CALLS = (
    "?open,openat,write,writev,pwrite64,ftruncate,fsync,fdatasync,syncfs,sendto,?rename,renameat,renameat2,"
    "?link,linkat,?unlink,unlinkat,?mkdir,mkdirat,?rmdir"
)
STRACE = ["strace", "-f", "--seccomp-bpf", "-qq", "-y", "-Y", "-xx", "-s", "1000000", f"--trace={_CALLS}"]
_LINE = re.compile(r"(\d+)<(.*?)> (\w+)\((.*)\) += \d")
_UNFINISHED = " <unfinished ...>"
_TEXT = re.compile(r'([<"])((?:\\x..)*)[>"]')


def _bytes(escaped):
    return bytes.fromhex(escaped.replace("\\x", ""))


class File:
    def __init__(self):
        self.data, self.flushed = b"", True


class Directory:
    def __init__(self):
        self.names, self.flushed_names = {}, {}


class Call(NamedTuple):
    by_git: bool
    name: str
    paths: list[str]
    data: bytes
    arguments: str


def _whole_lines(trace):
    """A call takes its place when it returns. An answer does when it starts, since its reader may be quicker."""
    begun = {}
    for line in trace.read_text().splitlines():
        process, _, rest = line.partition("<")
        if line.endswith(_UNFINISHED) and " sendto(" in line:
            yield line.removesuffix(_UNFINISHED) + ") = 0"
        elif line.endswith(_UNFINISHED):
            begun[process] = line.removesuffix(_UNFINISHED)
        elif " resumed>" in rest:
            yield begun.pop(process, "") + rest.partition(" resumed>")[2]
        else:
            yield line


def calls(trace):
    directories = {}  # each process's working directory, as its last call showed it
    for line in _whole_lines(trace):
        if found := _LINE.match(line):
            pid, program, name, arguments = found.groups()
            texts = [(kind, _bytes(text)) for kind, text in _TEXT.findall(arguments)]
            if arguments.startswith("AT_FDCWD"):
                directories[pid] = os.fsdecode(texts[0][1])
            paths, data, base = [], b"", directories.get(pid, "/")
            if name.startswith(("write", "pwrite", "f", "syncfs", "sendto")):  # these take a descriptor
                paths, data = [os.fsdecode(texts[0][1])], b"".join(text for _, text in texts[1:])
            else:
                for kind, text in texts:
                    if kind == "<":
                        base = os.fsdecode(text)
                    else:
                        paths.append(os.path.normpath(os.path.join(base, os.fsdecode(text))))
            yield Call(_bytes(program).partition(b"-")[0] == b"git", name, paths, data, arguments)


class Disk:
    def __init__(self, root):
        self.root, self._top = str(root), Directory()

    def apply(self, call):
        """Returns the directory whose names have changed, if one has."""
        if not all(f"{path}/".startswith(f"{self.root}/") for path in call.paths):
            return None
        name, node = re.sub("at2?$", "", call.name), self._find(call.paths[0])
        parent, last = self._find(os.path.dirname(call.paths[-1])), os.path.basename(call.paths[-1])
        if name in ("fsync", "fdatasync") and node:
            self._flush(node)
        elif name == "syncfs":
            for _, each in self._walk(self._top, "", lambda _: True):
                self._flush(each)
        elif isinstance(node, File) and ("write" in name or name == "ftruncate" or "O_TRUNC" in call.arguments):
            node.data, node.flushed = node.data + call.data if "write" in name else b"", False
        elif name == "mkdir" or (name == "open" and "O_CREAT" in call.arguments and not node):
            parent.names[last] = Directory() if name == "mkdir" else File()
            return parent
        elif name in ("rename", "link"):
            assert node, f"the trace has missed the making of {call.paths[0]}"
            if name == "rename":
                del self._find(os.path.dirname(call.paths[0])).names[os.path.basename(call.paths[0])]
            parent.names[last] = node
            return parent
        elif name in ("unlink", "rmdir") and node:
            del parent.names[last]
            return parent
        return None

    def image(self, early=lambda directory: False):
        """Paths, with a file's node or None for one that is empty. `early` directories keep unflushed names."""
        found = self._walk(self._top, "", early)
        return {path: node if isinstance(node, Directory) or node.flushed else None for path, node in found}

    def read_final_contents(self):
        """The trace shows no seeks, so the files that are still there supply their own bytes."""
        for path, node in self._walk(self._top, "", lambda _: True):
            if isinstance(node, File):
                with open(self.root + path, "rb") as file:
                    node.data = file.read()

    def restore(self, image):
        shutil.rmtree(self.root)
        for path, node in image.items():
            if isinstance(node, Directory):
                os.mkdir(self.root + path)
            elif ".sqlite" not in path:  # it changes in place, and must not be needed anyway
                with open(os.open(self.root + path, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
                    file.write(node.data if node else b"")

    def _find(self, path):
        node = self._top
        for part in filter(None, path.removeprefix(self.root).split("/")):
            node = node.names.get(part) if isinstance(node, Directory) else None
        return node

    def _walk(self, node, path, early):
        yield path, node
        if isinstance(node, Directory):
            for name, child in (node.names if early(node) else node.flushed_names).items():
                yield from self._walk(child, f"{path}/{name}", early)

    @staticmethod
    def _flush(node):
        if isinstance(node, Directory):
            node.flushed_names = dict(node.names)
        else:
            node.flushed = True
