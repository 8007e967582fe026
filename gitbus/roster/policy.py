"""`policy`: showing and changing the settings that the whole bus shares."""

from dataclasses import replace
from typing import cast

from gitbus.api.roster import PolicySet, PolicyShow, PolicyView
from gitbus.log.bus import Bus
from gitbus.sync.ledger_writer import LedgerWriter
from gitbus_registry.policy import ENCRYPTION, FORMAT, RING
from gitbus_registry.state import State


@PolicyShow.handler
def show(request: PolicyShow, bus: Bus) -> PolicyView:
    policy = bus.state.policy
    return cast(PolicyView, {**policy.limits, RING: policy.ring, ENCRYPTION: policy.encryption})


@PolicySet.handler
def change(request: PolicySet, bus: Bus, ledgers: LedgerWriter) -> PolicyView:
    def apply(state: State) -> State:
        return state.put(state.policy.updated(request.key, request.value))

    replace(bus.state.policy, format=FORMAT).updated(request.key, request.value)  # a bad value needs no remote
    ledgers.change_registry(f"Set {request.key.strip()} to {' '.join(request.value.split())}", apply)
    return show(PolicyShow(), bus)
