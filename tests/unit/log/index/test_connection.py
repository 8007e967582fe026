"""An index whose file is damaged is rebuilt once, by whoever comes next."""

import sqlite3
from pathlib import Path

import pytest

from gitbus.log.index import Index

READ = "SELECT * FROM commits"


@pytest.fixture
def damaged(tmp_path):
    index = Index(str(tmp_path / "index.sqlite"), reconcile=lambda: None)
    index.reload()
    [(page,)] = index.query("SELECT rootpage FROM sqlite_schema WHERE name = 'commits'")
    index.close()
    with Path(index.path).open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(bytes(4096))
    index = Index(index.path, reconcile=lambda: None)
    index.reload()
    yield index
    index.close()


@pytest.mark.parametrize("use", [lambda index: index.query(READ), Index.shrink], ids=["query", "shrink"])
def test_a_second_try_works(damaged, use):
    before = damaged.generation
    with pytest.raises(sqlite3.DatabaseError, match="malformed"):
        use(damaged)
    use(damaged)
    assert damaged.generation != before


def test_two_who_met_the_same_damage_rebuild_once(damaged):
    with pytest.raises(sqlite3.DatabaseError, match="malformed"):
        damaged.query(READ)
    damaged.repair()
    rebuilt = damaged.generation
    damaged.repair()
    assert damaged.query(READ) == []
    assert damaged.generation == rebuilt
