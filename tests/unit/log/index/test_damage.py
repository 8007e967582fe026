"""A database that is at fault is rebuilt. A statement that is at fault is a bug, and rebuilds nothing."""

import sqlite3
from contextlib import closing

import pytest

from gitbus.api.errors import NotStored
from gitbus.committer.core import Committer
from gitbus.home import Home
from gitbus.log import index
from gitbus.log.failures import guarded
from gitbus.mode import Mode
from support.harness import bodies


@pytest.fixture
def home(solo):
    solo.client("alice").send("bob", "needle")
    assert bodies(solo.json("search", "needle")) == ["needle"]
    solo.stop()
    return Home(solo.home)


def search(committer):
    return committer.dispatcher.handle({"op": "search", "args": {"query": "needle"}})


def change(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.mark.parametrize(
    "mistake", ["SELEKT 1", "SELECT nothing_such FROM commits", "SELECT * FROM nowhere", "SELECT ?"]
)
def test_a_mistake_in_sql_is_reported_as_a_bug(home, mistake):
    with closing(Committer(home, home.bus_id(), Mode(is_daemon=False))) as committer:
        generation = committer.bus.generation
        with pytest.raises(NotStored) as raised:
            guarded(committer.bus, lambda: committer.bus.index.query(mistake))
        assert (raised.value.code, committer.bus.generation) == ("internal_error", generation)


def test_a_mistake_in_a_search_keeps_both_databases(home, monkeypatch):
    path = home.file("search.sqlite")
    change(path, "CREATE TABLE witness (x)")
    monkeypatch.setattr(index.search, "_expression", lambda query: "AND (")
    with closing(Committer(home, home.bus_id(), Mode(is_daemon=False))) as committer:
        generation = committer.bus.generation
        assert (search(committer)["error"]["code"], committer.bus.generation) == ("internal_error", generation)
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT count(*) FROM witness").fetchall() == [(0,)]


@pytest.mark.parametrize(
    ("harm", "rebuilt"),
    [
        ("", False),
        ("DROP TABLE marks", True),
        ("DROP TABLE lease_commits", True),
        ("DROP INDEX by_key", True),
        ("ALTER TABLE commits DROP COLUMN act", True),
        ("DELETE FROM meta", True),
        ("PRAGMA user_version=99", True),
        ("PRAGMA user_version=0", True),
        ("UPDATE commits SET sender = CAST(x'ff' AS TEXT)", True),
    ],
)
def test_an_index_is_rebuilt_only_if_it_cannot_be_used(home, harm, rebuilt):
    with closing(Committer(home, home.bus_id(), Mode(is_daemon=False))) as committer:
        generation = committer.bus.generation
    change(home.index, harm)
    with closing(Committer(home, home.bus_id(), Mode(is_daemon=False))) as committer:
        assert bodies(search(committer)["result"]) == ["needle"]
        assert (committer.bus.generation != generation) == rebuilt


@pytest.mark.parametrize("harm", ["DROP TABLE words", "DROP TABLE progress", "DELETE FROM words_config"])
def test_a_search_database_that_lacks_a_part_is_rebuilt(home, harm):
    change(home.file("search.sqlite"), harm)
    with closing(Committer(home, home.bus_id(), Mode(is_daemon=False))) as committer:
        generation = committer.bus.generation
        assert (bodies(search(committer)["result"]), committer.bus.generation) == (["needle"], generation)
