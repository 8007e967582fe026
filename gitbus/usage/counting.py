"""Brings the record of responses up to date with one session's transcripts. Each response counts once."""

import hashlib
import time
from copy import deepcopy
from dataclasses import asdict
from itertools import islice
from pathlib import Path

from gitbus.format.usage import NO_TASK, NOTHING, Key, Tally
from gitbus.log.index.responses import Responses, Session
from gitbus_registry.runtimes.transcripts import Parser, Response, open_transcript

from . import prices
from .reader import Place, Reader

# Records for one transaction. A long transcript is read in slices, so that nobody waits long for the record.
_SLICE = 500
# An older response was not made for the task that its agent holds now.
_RECENT_S = 60
# A runtime need not wait for its start hook before it asks its model.
_LEEWAY_S = 10
# What a parser raises for a line in a shape that it does not know.
_NEW_SHAPE = (ValueError, LookupError, TypeError, AttributeError, OverflowError)


def day_of(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(moment))


def id_of(name: str) -> bytes:
    return hashlib.sha256(name.encode(errors="replace")).digest()[:16]


class SessionCount:
    def __init__(self, record: Responses, parser: Parser, session: Session, held_task: str | None) -> None:
        self._record, self._parser, self._session, self._held_task = record, parser, session, held_task
        self._has_more = False

    def advance(self) -> bool:
        """Count a slice of each of its files, and return whether any has more."""
        path, record = self._session.path, self._record
        place, is_sound = self._read(path, must_have_responses=self._session.has_worked)
        try:
            others = list(self._parser.subagents(Path(path), place.memory)) if place.offset else []
        except (OSError, *_NEW_SHAPE):
            others = []
            self._set_gap(path, "its subagents' transcripts cannot be listed", is_final=True)
        for other in others:
            self._read(str(other), must_have_responses=False)
        used = place.memory.get("context") if is_sound else None
        window = used and (place.memory.get("window") or prices.context_window(place.memory.get("model", "")))
        record.set_context(path, used / window if used and window and used <= window else None)
        return self._has_more

    def _read(self, path: str, must_have_responses: bool) -> tuple[Place, bool]:
        """Return how far a file has now been read, and whether nothing was wrong with it."""
        session, stored = self._session, self._record.place(path)
        place, problem, damage = Place(**deepcopy(stored)), None, None
        try:
            with open_transcript(path) as file:
                reader = Reader(file, place)
                is_at_end = self._count_slice(reader)
                place, damage = reader.fingerprinted(), reader.damage
            self._has_more |= not is_at_end
            if reader.is_cut_off:
                problem = "its last line is cut off"
            elif is_at_end and must_have_responses and place.latest <= max(session.began - _LEEWAY_S, 0):
                problem = "it holds no usage of its last run in a shape that gitbus knows"
            elif is_at_end:
                place.finished = session.noted
        except FileNotFoundError:  # a session has no file until its first prompt, and may be archived after its last
            is_due = (must_have_responses or place.offset) and place.finished != session.noted
            problem = "it is missing" if is_due else None
        except (OSError, ValueError) as error:
            problem = getattr(error, "strerror", None) or "that is not a path"
        if damage:
            self._set_gap(path, damage, is_final=True)
        self._set_gap(path, problem)
        if (stored or place.offset) and asdict(place) != stored:
            self._record.save_place(path, asdict(place))
        return place, not (problem or damage)

    def _set_gap(self, path: str, problem: str | None, is_final: bool = False) -> None:
        """Record that a file's usage is unknown because of `problem`, or with None that it is known again."""
        agent, task = self._session.agent, self._session.task or self._held_task or NO_TASK
        self._record.set_gap(path, agent, day_of(self._session.noted), task, problem, is_final)

    def _count_slice(self, reader: Reader) -> bool:
        """Count the next slice of a file, and return whether that reached its end."""
        count = 0
        for line in islice(reader.records(self._parser.markers), _SLICE):
            count += 1
            try:
                if response := self._parser.read(line, reader.place.memory):
                    self._count(response)
                    reader.place.latest = max(reader.place.latest, response.time)
            except _NEW_SHAPE:
                reader.damage = "it holds usage in a shape that gitbus does not know"
        return count < _SLICE

    def _count(self, response: Response) -> None:
        """Count a response. One that was seen before adds only its growth, to the agent and task that it had then."""
        session, id = self._session, id_of(f"{self._session.parser} {response.id}")
        held = self._held_task if time.time() - response.time < _RECENT_S else None
        new = Key(session.agent, day_of(response.time), session.task or held or NO_TASK, response.model)
        key, before = self._record.counted(id) or (new, NOTHING)
        if response.input + response.output > (before.input or 0) + (before.output or 0):
            tally = Tally(response.input, response.cached, response.output, prices.cost_of(response))
            self._record.count(id, key, tally, before)
