"""python -m bench [PART...], where the parts are those below."""

import os
import platform
import subprocess
import sys

from . import claims, delivery, history, hook, writes
from .rig import Rig, Row

PARTS = {
    "writes": writes.measure,
    "startup": writes.measure_startup,
    "hook": hook.measure,
    "claims": claims.measure,
    "history": history.measure,
    "latency": delivery.measure_latency,
    "contention": delivery.measure_contention,
}


def main(chosen: list[str]) -> None:
    git = subprocess.run(["git", "--version"], capture_output=True, text=True, check=True).stdout.strip()
    print(
        f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}, {git}\n"
    )
    print(f"| {' | '.join(name.capitalize() for name in Row._fields)} |\n{'|---' * len(Row._fields)}|")
    for name in chosen or PARTS:
        with Rig() as rig:
            for row in PARTS[name](rig):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
