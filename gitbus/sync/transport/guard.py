"""Makes a push depend on what the remote's registry is, so that it cannot land in another bus.

It does so with a `pre-push` hook. Git gives that the remote's tip of each branch in the push, and sends nothing if the
hook fails. Asking the remote before the push would cost a second connection, and its answer could be out of date.
"""

import os
from pathlib import Path

from gitbus.format.objects import EMPTY_TREE
from gitbus.store import durable

REFUSAL = "gitbus: the registry is not as last fetched"
# Pushing this puts a branch before the hook without moving it: git never sends a tree in place of a commit. A commit
# would not do, since git keeps from the hook a branch that is up to date or that has diverged.
PROBE = EMPTY_TREE

_HOOK = f"""#!/bin/sh
while read -r _ _ ref tip; do
	if [ "$ref" = "$GITBUS_REGISTRY_REF" ] && [ "$tip" != "$GITBUS_REGISTRY_TIP" ]; then
		echo "{REFUSAL}" >&2
		exit 1
	fi
done
""".encode()


def install(repository: str) -> str:
    """Write the hook, unless it is there. Returns its directory, which only gitbus's own pushes use."""
    hook = Path(repository, "gitbus-hooks/pre-push")
    if not os.access(hook, os.X_OK) or hook.read_bytes() != _HOOK:
        durable.make_directory(str(hook.parent))
        durable.save(str(hook), _HOOK)
        hook.chmod(0o700)
    return str(hook.parent)


def expecting(ref: str, tip: str | None) -> dict[str, str]:
    """The variables with which the hook lets a push go only if `ref` is at `tip`, or absent if that is None."""
    return {"GITBUS_REGISTRY_REF": ref, "GITBUS_REGISTRY_TIP": tip or "0" * 40}
