"""Full-text search, in a database of its own so that sending never pays for it.

It catches up with the index when somebody searches, and only says which ids hold the words. The index
decides which of those are verified mail, so nothing withdrawn or disowned is ever found. Words cannot be
taken out of it, so after a redaction it is built anew.
"""

import json
import logging
import re
import sqlite3
import threading
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import lru_cache
from itertools import accumulate

from gitbus.api.errors import Refused

from . import history, redactions, schema
from .connection import Index

logger = logging.getLogger(__name__)

MAX_QUERY_CHARACTERS = 20_000
_VERSION = 1  # of the tokens. Raising it has the text indexed again.
_CHUNK = 500  # messages to a query of the index, which holds up sends
_SCHEMA = """
CREATE TABLE progress (source TEXT, arrival INTEGER, id TEXT);
CREATE TABLE messages (number INTEGER PRIMARY KEY, id TEXT UNIQUE);
CREATE VIRTUAL TABLE words USING fts5(
    text, content='', columnsize=0, tokenize="unicode61 remove_diacritics 2 categories 'L* M* N* P* S* Co'"
);
"""
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: a word there need not end at a space.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_LETTER = rf"[^\W_{_UNSPACED}]"
_ACCENT = re.compile("[\u0300-\u036f]")
# A word, or any other single character. Punctuation counts, so that `C++` is not just `C`.
_TOKEN = re.compile(rf"{_LETTER}+|[^\s\x00-\x1f\x7f-\x9f\u0300-\u036f\ud800-\udfff\ufe00-\ufe0f\ufeff]")
_TERM = re.compile(r'(?<!\S)"([^"]+)"(?!\S)|([^\s\x00-\x1f]+)')
_OPENING, _CLOSING = "\"'`([{*", "\"'`()[]{}*.,;:!?"

TextOf = Callable[[str], str]  # from a message's id to the text in which it is searched

_one_at_a_time = threading.Lock()


def matching(index: Index, path: str, query: str, text_of: TextOf) -> list[str]:
    """Return the ids of the commits that hold every term of the query. `path` is the search database."""
    if len(query) > MAX_QUERY_CHARACTERS:
        raise Refused("too_large", f"A query has up to {MAX_QUERY_CHARACTERS} characters. Search for a part of it.")
    if not (expression := _expression(query)):
        return []
    with _one_at_a_time:
        try:
            return _search(index, path, expression, text_of)
        except sqlite3.Error as error:
            if not schema.is_damage(error):
                raise
            logger.warning("rebuilding the search index: %s", error)
            schema.delete_index(path)
            return _search(index, path, expression, text_of)


def discard(path: str) -> None:
    """Delete the search database, so that it holds no word of a redacted message. A search under way starts again."""
    schema.delete_index(path)


def locate(query: str, text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each place in a text where a term of the query matches."""
    folded = [*map(_fold, text)]
    ends, patterns = [*accumulate(map(len, folded))], []
    for words, is_prefix in _terms(query):
        if tokens := _TOKEN.findall("".join(map(_fold, words))):
            start = f"(?<!{_LETTER})" if re.match(_LETTER, tokens[0]) else ""
            end = f"(?!{_LETTER})" if re.match(_LETTER, tokens[-1]) and not is_prefix else ""
            patterns.append(start + r"\s*".join(map(re.escape, tokens)) + end)
    for found in re.finditer("|".join(patterns), "".join(folded)) if patterns else ():
        yield (
            bisect_right(ends, found.start()),
            max(bisect_right(ends, found.end()), bisect_left(ends, found.end()) + 1),
        )


@lru_cache(maxsize=4096)
def _fold(character: str) -> str:
    """Return a character as a search compares it: in lower case, and without accents."""
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", character).casefold()))


def _terms(query: str) -> Iterator[tuple[str, bool]]:
    """Yield each word or quoted phrase, and whether it is a prefix."""
    for quoted, bare in _TERM.findall(query):
        word = bare.lstrip(_OPENING).rstrip(_CLOSING)
        yield quoted or word or bare, bool(word) and bare.endswith("*")


def _tokens(text: str) -> str:
    return " ".join(_TOKEN.findall(unicodedata.normalize("NFKC", text).casefold()))


def _expression(query: str) -> str:
    """Turn a query into an FTS5 expression. Each term is quoted, so nothing typed is ever taken for syntax."""
    phrases = []
    for words, is_prefix in _terms(query):
        if tokens := _tokens(words).replace('"', '""'):
            phrases.append(f'"{tokens}"*' if is_prefix else f'"{tokens}"')
    return " ".join(dict.fromkeys(phrases))


def _open(path: str) -> sqlite3.Connection:
    db = sqlite3.connect(path)
    with schema.opening(db, _SCHEMA):
        db.execute("PRAGMA synchronous=NORMAL")
        if not db.execute("SELECT 1 FROM sqlite_master").fetchall():
            db.executescript(f"BEGIN; {_SCHEMA} COMMIT;")
        # FTS5 reads its own settings only when it is first used.
        db.execute("SELECT 1 FROM words WHERE words MATCH 'a' LIMIT 1").fetchall()
    return db


def _search(index: Index, path: str, expression: str, text_of: TextOf) -> list[str]:
    """Bring the search database up to date, and run the query.

    It is built anew, and the query repeated, if the index was rebuilt or a message was redacted meanwhile.
    """

    def source() -> str:
        return f"{_VERSION}:{index.generation}:{redactions.count(index)}"

    while True:
        followed = source()
        try:
            with closing(_open(path)) as db:
                if _catch_up(index, db, followed, text_of):
                    query = "SELECT id FROM words JOIN messages ON number = words.rowid WHERE words MATCH ?"
                    found = [commit for (commit,) in db.execute(query, (expression,))]
                    if followed == source():
                        return found
        except sqlite3.Error:
            if followed == source():  # otherwise the file was discarded under us
                raise
        schema.delete_index(path)


def _catch_up(index: Index, db: sqlite3.Connection, source: str, text_of: TextOf) -> bool:
    """Add the messages that have arrived since the last search. Returns False if it must be built anew."""
    followed, arrival, last = db.execute("SELECT * FROM progress").fetchone() or (source, 0, "")
    if followed != source:
        return False
    # After a power cut the index numbers its last messages afresh.
    if not history.arrived_as(index, last, arrival):
        arrival = 0
    end = history.last_arrival(index)
    with db:
        while arrival < end and (rows := history.arrivals(index, None, arrival, _CHUNK)):
            _add(db, [row.id for _, row in rows], text_of)
            arrival = rows[-1][0]
            db.execute("DELETE FROM progress")
            db.execute("INSERT INTO progress VALUES (?, ?, ?)", (source, arrival, rows[-1][1].id))
    return True


def _add(db: sqlite3.Connection, commits: list[str], text_of: TextOf) -> None:
    [last] = db.execute("SELECT coalesce(max(number), 0) FROM messages").fetchone()
    db.execute("INSERT OR IGNORE INTO messages (id) SELECT value FROM json_each(?)", (json.dumps(commits),))
    added = db.execute("SELECT number, id FROM messages WHERE number > ?", (last,)).fetchall()
    texts = ((number, _tokens(text_of(commit))) for number, commit in added)
    db.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", texts)
