"""python -m bench [PART...], where the parts are those below."""

import sys
from collections.abc import Iterator

from . import (
    claims,
    delivery,
    demo,
    gateway,
    graphs,
    history,
    hook,
    joining,
    network,
    peers,
    release,
    resources,
    sealing,
    startup,
    usage,
    writes,
)
from .rig import Rig, Row, print_table

PARTS = {
    "writes": writes.measure,
    "release": release.measure,
    "sealing": sealing.measure,
    "startup": startup.measure,
    "hook": hook.measure,
    "usage": usage.measure,
    "peers": peers.measure,
    "audit": resources.measure_audit,
    "idle": resources.measure_idle,
    "attachment": resources.measure_attachment,
    "claims": claims.measure,
    "blocked": graphs.measure_claims,
    "handover": graphs.measure_handover,
    "history": history.measure,
    "unread": history.measure_unread,
    "connect": joining.measure_connect,
    "join": joining.measure_join,
    "job": joining.measure_job,
    "gateway": gateway.measure_sending,
    "gateway-waits": gateway.measure_waiting,
    "latency": delivery.measure_latency,
    "contention": delivery.measure_contention,
    "ssh": network.measure_ssh,
    "ssh-contention": network.measure_ssh_contention,
    "http": network.measure_http,
    "demo": demo.measure,
}


def _rows(names: list[str]) -> Iterator[Row]:
    for name in names:
        with Rig() as rig:
            yield from PARTS[name](rig)


if __name__ == "__main__":
    chosen = sys.argv[1:] or list(PARTS)
    if unknown := [name for name in chosen if name not in PARTS]:
        sys.exit(f"No part named {unknown[0]}. Parts: {', '.join(PARTS)}.")
    if "peers" in chosen:
        peers.programs()  # a missing one should not take minutes to find out
    print_table(_rows(chosen))
