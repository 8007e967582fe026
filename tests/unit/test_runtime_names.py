"""A runtime is data: outside `registry/`, only comments and docstrings may name one."""

import ast
import re
from pathlib import Path

from gitbus_registry import runtimes

ROOT = Path(__file__).parents[2]
# Stored settings and other packages use this adapter's name.
RELEASED_NAME = "notify/gitbus_notify/codex.py"


def words_of_code(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    texts = (value for node in nodes if node not in docstrings for value in vars(node).values())
    return {word.lower() for text in texts if isinstance(text, str) for word in re.findall("[A-Za-z]+", text)}


def test_no_code_names_a_runtime():
    names = {name.removesuffix("-code") for name in runtimes.names()}
    paths = [path for folder in ("gitbus", "notify", "process") for path in (ROOT / folder).rglob("*.py")]
    assert {str(path.relative_to(ROOT)) for path in paths if names & words_of_code(path)} == {RELEASED_NAME}
