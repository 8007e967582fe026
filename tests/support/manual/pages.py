"""The fenced blocks of a page, and the comparison of the output that it shows with the real one.

- A `console` block has commands after a prompt, `$` or `MACHINE$`, each followed by all that it prints.
- A `yaml` block starts with a comment that names a file. It is written there, or merged into what is there.
- In output, a line `...` stands for any lines, and `…` for the rest of a word.
- Ids, and words with `…`, stand for the real ones, and may be used in later commands.
- Times, process ids and ports may differ.
"""

import re
from dataclasses import dataclass, field

from markdown_it import MarkdownIt

_PROMPT = re.compile(r"([a-z]*)\$ (.*)")
_COPIED = re.compile(r"(\b[0-9a-f]{7,40}\b|[\w-]+…)")
_VARYING = re.compile(
    r"\d{4}-\d\d-\d\d[T ][\d:]+Z?|\d\d:\d\d:\d\d|(?<= )\d+ s\b"  # times
    r"|\d+, \d+% CPU|(?<=Stopped )\d+|(?<=127\.0\.0\.1:)\d+|─+"  # processes, ports, and the width of a table
)
_ANSWER = re.compile(r"(?<=\[[yY]/[nN]\]:) (\w+)$", re.MULTILINE)


@dataclass
class File:
    path: str
    text: str


@dataclass
class Command:
    machine: str
    line: str
    shown: list[str] = field(default_factory=list)

    @property
    def typed(self):
        return self.line.partition("  # ")[0].strip()

    @property
    def comment(self):
        return self.line.partition("  # ")[2]

    @property
    def answers(self):
        """What the page shows the reader typing after a question."""
        return _ANSWER.findall("\n".join(self.shown))


def steps(page):
    """Every block of a page, as files and commands. A block of any other kind is an error."""
    found = []
    for block in MarkdownIt().parse(page.read_text()):
        if block.type not in ("fence", "code_block"):
            continue
        lines = block.content.splitlines()
        if block.info == "yaml" and lines[0].startswith("# "):
            found.append(File(lines[0][2:], block.content))
            continue
        assert block.info == "console" and _PROMPT.match(lines[0]), f"{page}:{block.map[0] + 1} cannot be run"
        for line in lines:
            if prompt := _PROMPT.match(line):
                found.append(Command(*prompt.groups()))
            elif found[-1].line.endswith("\\"):
                found[-1].line = found[-1].line[:-1] + line.strip()
            else:
                found[-1].shown.append(line)
    return found


def _plain(text):
    """Without what differs from run to run, and so without the spaces that align columns."""
    lines = (" ".join(line.split()) for line in _VARYING.sub("~", _ANSWER.sub("", text)).splitlines())
    return "".join(f"{line}\n" for line in lines if line)


class Copies:
    """What each id and token of a page is in this run."""

    def __init__(self):
        self._real = {}

    def fill(self, typed):
        return _COPIED.sub(lambda word: self._real[word[0]], typed)

    def match(self, shown, printed):
        """Whether a command printed what the page shows. If so, remember its new ids and tokens."""
        pattern, new = "", []
        for line in _plain("\n".join(shown)).splitlines(keepends=True):
            if line == "...\n":
                pattern += r"(?:.*\n)*?"
                continue
            for position, part in enumerate(_COPIED.split(line)):
                if position % 2 == 0:
                    pattern += re.escape(part).replace("…", r"\S*")
                elif part in self._real:
                    pattern += re.escape(self._real[part])
                elif part in new:
                    pattern += f"(?P=word{new.index(part)})"
                else:
                    form = re.escape(part[:-1]) + r"\S+" if part.endswith("…") else f"[0-9a-f]{{{len(part)}}}"
                    pattern += f"(?P<word{len(new)}>{form})"
                    new.append(part)
        if found := re.fullmatch(pattern, _plain(printed)):
            self._real.update(zip(new, found.groups(), strict=True))
        return bool(found)
