"""Wakes a runtime that keeps `gitbus-hook RUNTIME --wait` running, by writing to the FIFO on which that waits."""

import os

from . import Wake, WakeError


class WaiterAdapter:
    def wake(self, wake: Wake) -> None:
        try:
            fifo = os.open(wake.fifo or "", os.O_WRONLY | os.O_NONBLOCK)  # fails if nobody is reading
            try:
                os.write(fifo, wake.text.encode() + b"\n")
            finally:
                os.close(fifo)
        except OSError:
            raise WakeError("its session has no hook waiting for mail. See: gitbus doctor") from None
