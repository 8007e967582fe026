"""Each `gitbus ...` command that a message advises is one that click accepts. tests/e2e/test_advice.py runs some."""

import ast
import itertools
import re
from pathlib import Path

import pytest

from support.commands import named_by, problem_with

ROOT = Path(__file__).parents[3]
SOURCES = [
    path
    for top in ("gitbus", "registry", "notify", "hooks")
    for path in sorted((ROOT / top).rglob("*"))
    if path.parent.name != "demo"  # its commands are no advice, and it runs them itself
]
HOLE = "{}"
# After these words comes a command to run as it stands. Elsewhere a command may be only mentioned, by its name.
TO_RUN = re.compile(r"(: |\b[Rr]un |&& |; |<code>|\| `)$")
# "gitbus" as the subject of a sentence, where those words come before it.
PROSE = re.compile(r"(is|has|did|commands) ")
END = re.compile(r"[.,;:](\s|$)|[`\n<)\"]| [(|&\[]| -->| (and|or|on|in|to|with|outside|again|still|instead)\b")
NEEDS_CALLER = (
    r"(send|reply|ask|inbox|ack|release|withdraw|task (claim|done|renew|retry|cancel)|lease (take|release))\b"
)
# These speak to a session that is bound to its agent, or write one text for several readers.
CALLER_NOT_NAMED = ("skill.md", "envelope.py", "handover.py", "launching.py", "announcing.py", "tasks/views.py")


def text_of(part):
    """One part of an f-string. Throughout the source, `identity` holds an --as option."""
    if isinstance(part, ast.Constant):
        return part.value
    return f"--as {HOLE}" if ast.unparse(part.value) == "identity" else HOLE


def texts(path):
    """The strings of a module, with HOLE for each value that is put in, or all of another text file."""
    if path.suffix in (".md", ".html", ".yaml") or path.parent.name == "hooks":
        yield re.sub(r"\{\{.*?\}\}", HOLE, re.sub(r"(?m)^\s*# .*", "", path.read_text()))
    elif path.suffix == ".py" and "gitbus " in (source := path.read_text()):
        passed = set()
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Expr):  # a docstring
                passed.add(node.value)
            elif isinstance(node, ast.JoinedStr):
                passed.update(node.values)
                yield "".join(map(text_of, node.values))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in passed:
                yield node.value


def advice_in(text):
    """Yield the words after `gitbus` of each command in a text."""
    for found in re.finditer(r"(?<![\w/.*-])gitbus (?=[a-z])", text):
        before, after = text[: found.start()], text[found.end() :]
        words = re.findall(r"'[^']*'|\S+", END.split(after)[0])
        path = named_by(words)
        has_arguments = path and any(not word[0].islower() for word in words[len(path) :])
        if has_arguments or (path and not before) or (TO_RUN.search(before[-20:]) and not PROSE.match(after)):
            yield words


def readings(words):
    """The command lines that advice may stand for. A hole holds a word or nothing."""
    choices = [[["1"], []] if word == HOLE else [[word.replace(HOLE, "1")]] for word in words]
    return [[*itertools.chain(*chosen)] for chosen in itertools.product(*choices)]


@pytest.fixture(scope="module")
def advice():
    return [(path.relative_to(ROOT), words) for path in SOURCES for text in texts(path) for words in advice_in(text)]


def test_every_advised_command_parses(advice):
    wrong = [
        f"{path}: gitbus {' '.join(words)}: {problems[0]}"
        for path, words in advice
        if all(problems := [problem_with(line) for line in readings(words)])
    ]
    assert not wrong, "\n".join(wrong)
    assert len(advice) > 200, "the advice is no longer found"


def test_advice_says_who_is_to_act_where_a_command_needs_to_know(advice):
    """Whoever has to type --as would otherwise be refused."""
    lacking = [
        f"{path}: gitbus {' '.join(words)}"
        for path, words in advice
        if re.match(NEEDS_CALLER, " ".join(words)) and not str(path).endswith(CALLER_NOT_NAMED)
        if "--as" not in words
    ]
    assert not lacking, "\n".join(lacking)


def test_every_page_that_the_source_names_exists():
    files = [path for path in SOURCES if path.suffix in (".py", ".md", ".html", ".yaml")]
    pages = {page for path in files for page in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", path.read_text())}
    assert pages
    assert not [page for page in pages if not (ROOT / page).exists()]
