"""What a release stored, every later version opens whole, verifies and appends to."""

import json
import tarfile
from pathlib import Path

import pytest

from support.released.reopening import check_opens_whole

ARCHIVES = sorted((Path(__file__).parents[1] / "support/released").glob("*.tar.gz"))


def test_the_current_format_has_an_archive(solo):
    [number] = [line for line in solo.git("show", "registry:bus.yaml").splitlines() if line.startswith("format:")]
    assert any(archive.name.startswith(f"format-{number.split()[1]}") for archive in ARCHIVES)


def unpack(archive, scratch):
    """Return what its commands reported when it was made."""
    with tarfile.open(archive) as packed:
        packed.extractall(scratch, filter="tar")
    return json.loads((scratch / "reports.json").read_text())


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.name)
def test_a_released_bus_opens_verifies_and_takes_more(world, scratch, archive):
    check_opens_whole(world, unpack(archive, scratch))


def test_every_feature_of_format_2_is_in_its_archive_and_opens(world, scratch):
    unpack(ARCHIVES[0].with_name("format-2.tar.gz"), scratch)
    laptop, mini = world.blank("laptop"), world.blank("mini")
    for machine in (laptop, mini):
        machine.run("remote", "set", world.hub)
    bob = mini.client("bob")
    mail = {message["subject"]: message for message in mini.json("log")}

    [saved] = bob.save_attachments(mail["Sealed for the bus"]["id"], scratch / "saved")
    assert mail["Sealed for the bus"]["sealed"] and Path(saved).read_bytes() == bytes(range(256))
    assert mail["Private, for bob"]["private"] and mail["Sealed message"]["body"] is None
    assert laptop.client().show(mail["Sealed message"]["id"]).body == "Private, for owner"
    assert mail["Redacted by alice"]["redacted"] == "alice"

    tasks = {task["body"]: task for task in mini.json("task", "list")}
    assert tasks["Ship it"]["after"] == [tasks["Build it"]["id"]] and tasks["Celebrate"]["not_before"]
    assert (tasks["Build it"]["priority"], tasks["Build it"]["state"]) == (0, "open") and "Out of disk" in mail
    assert [pin.body for pin in bob.pin_list()] == ["Run the tests before you push"]
    assert "Keep them short." in mini.text("skill", "show", "notes")
    assert [(used["name"], used["input"]) for used in bob.usage()] == [("alice", 1000)]

    assert [volume["state"] for volume in mini.json("volume", "list")] == ["dropped", "kept", "current"]
    assert mail["Written again after the drop"]["replaces"] and "Dropped with its volume" not in mail
    assert mini.json("audit", "--repo", "volume-1.bundle")["ok"]
    assert mail["The build passed"]["from"] == "builder"
    assert [machine["name"] for machine in mini.json("machines") if machine["expires"]] == ["runner"]
