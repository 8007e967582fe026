"""Turns whatever goes wrong while serving a bus into an error that a caller can act on."""

import errno
import logging
from collections.abc import Callable
from typing import TypeVar

from gitbus.api.errors import Error, NotStored, Refused
from gitbus.format import Invalid
from gitbus.store.refs import RefMoved
from gitbus_registry.errors import RegistryError

from . import index
from .bus import Bus

logger = logging.getLogger(__name__)
T = TypeVar("T")
STORAGE_ERRORS = (OSError, index.DatabaseError)


def guarded(bus: Bus, work: Callable[[], T]) -> T:
    """As `retry_on_damage`, but any failure is raised as an Error."""
    try:
        return retry_on_damage(bus, work)
    except Exception as error:
        raise as_error(error) from None


def retry_on_damage(bus: Bus, work: Callable[[], T]) -> T:
    """Run the work. If it finds the index damaged, rebuild that and run it once more."""
    try:
        return work()
    except index.DatabaseError as error:
        if not index.is_damage(error):
            raise
        bus.index.repair()
        return work()


def as_error(error: Exception) -> Error:
    """Any failure, as the caller should see it. One that nobody expected is logged."""
    if isinstance(error, Error):
        return error
    if isinstance(error, RegistryError):
        return Refused(error.code, error.message)
    if isinstance(error, Invalid):
        return Refused(error.code, f"{error.detail[:1].upper()}{error.detail[1:]}.")
    logger.error("a request failed", exc_info=error)
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or index.is_disk_full(error):
        return NotStored("disk_full", "The disk that holds the bus is full. Make room and try again.")
    if isinstance(error, (*STORAGE_ERRORS, RefMoved)) and not index.is_bug(error):
        return NotStored("storage_failed", f"The bus could not be read or written: {error}. See: gitbus doctor")
    return NotStored("internal_error", f"gitbus has a bug: {error!r}. Details are in committer.log in its home.")
