"""Wakes a session that listens on a Unix socket, by writing the lines that its runtime's manifest gives."""

import json
import socket
import uuid
from string import Template

from gitbus_registry import runtimes

from . import Wake, WakeError


class SocketAdapter:
    def wake(self, wake: Wake) -> None:
        traits = runtimes.load(wake.runtime).wake if wake.runtime else None
        if not traits or not (path := wake.environment.get(traits.socket_variable or "")):
            raise WakeError("it has no session with a socket to be woken through")
        values = {**wake.environment, "text": wake.text, "id": str(uuid.uuid4())}
        as_json = {name: json.dumps(value) for name, value in values.items()}
        lines = "".join(f"{Template(line).safe_substitute(as_json)}\n" for line in traits.lines)
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(wake.timeout_s)
                connection.connect(path)
                connection.sendall(lines.encode())
        except OSError as error:
            raise WakeError(f"its session does not answer at {path}: {error.strerror or error}") from None
