"""export and import."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gitbus.api.errors import Refused
from gitbus.api.importing import CheckImport, Entry, StoreImport
from gitbus.api.mail import Selection
from gitbus.client import streams

from . import output
from .options import command, filter_options, session

if TYPE_CHECKING:
    from gitbus.transcripts.entries import Skipped, Transcript

_MOST_PROBLEMS_PRINTED = 10
_ENTRIES_PER_CALL = 1000
_CHARACTERS_PER_CALL = 1_000_000


@command(caller="ignored")
@click.argument("name")
@click.option(
    "--format", "form", type=click.Choice(["markdown", "jsonl"]), default="markdown", help="Default: markdown."
)
@click.option("--follow", is_flag=True, help="Keep appending as mail arrives.")
@filter_options
def export(name: str, form: str, follow: bool, **filters: Any) -> None:
    """Write a transcript of an inbox or a channel to stdout.

    \b
    Examples:
      gitbus export dev --since 7d > dev.md
      gitbus export bob --format jsonl
    """
    from gitbus.transcripts import markdown

    core, selection = session().core, Selection(name=name, **filters)
    messages = streams.follow(core, selection) if follow else streams.each(streams.History(core, selection))
    if output.wants_json() and not follow and form != "jsonl":
        return output.say_json_list(messages)
    for message in messages:
        if form == "jsonl" or output.wants_json():
            output.say_json(message)
        else:
            output.say(markdown.section(message))


@command("import", caller="used")
@click.argument("path", type=click.Path(readable=False))
@click.option("--into", required=True, metavar="CHANNEL", help="A channel, or an agent's inbox.")
@click.option("--allow-secret", is_flag=True, help="Import it even if it seems to hold a credential.")
@click.option("--skip-bad", is_flag=True, help="Leave out damaged or refused messages, and import the rest.")
def import_(path: str, into: str, allow_secret: bool, skip_bad: bool) -> None:
    """Bring in a Markdown handoff file or a directory of JSON messages.

    The messages are signed as yours. They wake nobody and are not unread, and importing again adds only what is new.
    Files that hold no messages are skipped, and listed with the reason.

    \b
    Examples:
      gitbus channel create archive alice
      gitbus import HANDOFF.md --into archive --as alice
    """
    from gitbus.transcripts.entries import Skipped

    with output.progress("Reading"):
        transcript = _read(Path(path))
    accepted, skipped = list[Entry](), transcript.skipped
    with output.progress("Checking", len(transcript.entries)) as advance:
        for number, entries in enumerate(_in_calls(transcript.entries)):
            checked = session().call(
                CheckImport(into=into, entries=entries, allow_secret=allow_secret, fetch=number == 0)
            )
            refused = {problem["place"]: problem for problem in checked["problems"]}
            skipped += [
                Skipped(place, p["message"].removeprefix(f"{place}: "), p["code"]) for place, p in refused.items()
            ]
            accepted += [entry for entry in entries if entry.place not in refused]
            advance(len(entries))
    losses = [item for item in skipped if item.is_loss]
    if losses and not (skip_bad and accepted):
        raise _refusal(losses, " To import the rest, add --skip-bad." * bool(accepted))
    added, total = 0, len(accepted)
    with output.progress("Importing", total) as advance:
        for entries in _in_calls(accepted):
            added += session().call(StoreImport(into=into, entries=entries, allow_secret=allow_secret))
            advance(len(entries))
    _report(checked["channel"], added, total, transcript)
    output.exit_for_attention_if(session().core.warning)  # stored, but not pushed


def _report(channel: str, added: int, total: int, transcript: "Transcript") -> None:
    name = channel.partition("/")[2]
    known = f" {total - added} were there already." * (total > added)
    lines = [f"Skipped {item.place}: {item.reason}" for item in sorted(transcript.skipped, key=lambda s: s.is_loss)]
    lines += [*transcript.warnings, f"Imported {added} of {total} into {name}.{known} Read them: gitbus log {name}"]
    document = {
        "channel": channel,
        "imported": added,
        "existing": total - added,
        "skipped": [item.place for item in transcript.skipped],
        "reasons": [item._asdict() for item in transcript.skipped],
        "warnings": transcript.warnings,
    }
    output.result(document, "\n".join(" ".join(line.splitlines()) for line in lines))


def _read(path: Path) -> "Transcript":
    from gitbus.transcripts import json_messages, markdown
    from gitbus.transcripts.entries import Transcript, Unreadable

    by_suffix = {".json": json_messages.read_file, ".jsonl": json_messages.read_lines}
    read = json_messages.read_directory if os.path.isdir(path) else by_suffix.get(path.suffix.lower(), markdown.read)
    try:
        transcript = read(path)
    except Unreadable as problem:
        transcript = Transcript(skipped=[problem.skipped])
    if not transcript.entries:  # the caller named this for its messages
        transcript.skipped = [
            item._replace(code="unreadable") for item in transcript.skipped if item.is_loss or not path.is_dir()
        ]
    return transcript


def _in_calls(entries: list[Entry]) -> Iterator[list[Entry]]:
    """At least one, so that even an empty file has its channel and caller checked."""
    some: list[Entry] = []
    size = 0
    for entry in entries:
        if some and (len(some) == _ENTRIES_PER_CALL or size + len(entry.body) > _CHARACTERS_PER_CALL):
            yield some
            some, size = [], 0
        some.append(entry)
        size += len(entry.body) + len(entry.subject)
    yield some


def _refusal(losses: list["Skipped"], advice: str) -> Refused:
    problems = [{"code": item.code, "message": f"{item.place}: {item.reason}"} for item in losses]
    said = [problem["message"] for problem in problems[:_MOST_PROBLEMS_PRINTED]]
    if len(problems) > len(said):
        said.append(f"And {len(problems) - len(said)} more, which --json lists.")
    return Refused(problems[0]["code"], f"{' '.join(said)} Nothing was imported.{advice}", problems=problems)
