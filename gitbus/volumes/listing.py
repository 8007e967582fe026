"""`volume list`, and the advice to roll and drop once a bus has grown near what its host allows."""

import contextlib
from pathlib import Path

from gitbus.api.volumes import VolumeList, VolumeView
from gitbus.format import branches
from gitbus.log import index, views
from gitbus.log.bus import Bus
from gitbus.log.index.volumes import Size
from gitbus.store import git_program
from gitbus.store.repository import HEADS
from gitbus.sync.syncer import Syncer
from gitbus_registry import drops

_LIMIT_SETTING = "gitbus.sizeLimit"
# What GitHub advises for a repository. Codeberg asks that private ones stay smaller.
_USUAL_LIMIT, _LIMIT_BY_HOST = 1024 * 2**20, {"codeberg.org": 100 * 2**20}
_MOST_BRANCHES = 5000
_NEAR = 0.7  # the share of a limit from which the advice is given
_EMPTY = Size(0, None, None)


@VolumeList.handler
def list_volumes(request: VolumeList, bus: Bus) -> list[VolumeView]:
    sizes = index.volumes.sizes(bus.index)
    return [_view(bus, volume, sizes.get(volume, _EMPTY)) for volume in range(1, bus.state.volume + 1)]


def present(bus: Bus, volume: int) -> VolumeView:
    return _view(bus, volume, index.volumes.sizes(bus.index).get(volume, _EMPTY))


def tips_of(bus: Bus, volume: int) -> dict[str, str]:
    """Return the tips of this machine's branches in a volume."""
    return {name: tip for name, tip in bus.repository.refs(HEADS).items() if branches.volume_of(name) == volume}


def suggestion(bus: Bus, syncer: Syncer) -> str | None:
    """Advise a roll and a drop, if the repository is near what its host allows."""
    limit = _LIMIT_BY_HOST.get(syncer.remote.host if syncer.remote else "", _USUAL_LIMIT)
    with contextlib.suppress(OSError):  # it is not set
        limit = int(git_program.output(bus.repository.path, "config", "--type=int", _LIMIT_SETTING))
    if (size := _disk_use(bus)) > _NEAR * limit:
        near = f"The repository takes {size / 2**20:.1f} MiB, and a host may allow only {limit / 2**20:.1f}."
    elif len(syncer.theirs) > _NEAR * _MOST_BRANCHES:
        near = f"The remote has {len(syncer.theirs)} branches, and a host may allow only {_MOST_BRANCHES}."
    else:
        return None
    state, oldest = bus.state, bus.state.kept_volumes.start
    steps = ["gitbus upgrade"] * (state.format < 2) + ["gitbus volume roll"] * (state.volume == oldest)
    steps.append(f"gitbus volume drop {oldest} --archive volume-{oldest}.bundle")
    return f"{near} On an admin machine, run: {' && '.join(steps)}"


def _disk_use(bus: Bus) -> int:
    total = 0
    for file in Path(bus.repository.path, "objects").glob("*/*"):
        with contextlib.suppress(FileNotFoundError):  # a repack has just replaced it
            total += file.stat().st_size
    return total


def _view(bus: Bus, volume: int, size: Size) -> VolumeView:
    state = bus.state
    drop = drops.read(state, volume) if volume <= state.dropped else None
    first, last = (None if drop or date is None else views.iso_time(date) for date in size[1:])
    return {
        "volume": volume,
        "state": "dropped" if drop else "current" if volume == state.volume else "kept",
        "messages": drop.messages if drop else size.messages,
        "bytes": None if drop else _bytes_of(bus, volume),
        "first_at": first,
        "last_at": last,
        "dropped_at": views.iso_time(drop.date) if drop else None,
        "archive": drop.archive if drop else None,
    }


def _bytes_of(bus: Bus, volume: int) -> int:
    tips = tips_of(bus, volume).values()
    return int(git_program.output(bus.repository.path, "rev-list", "--objects", "--disk-usage", "--stdin", lines=tips))
