"""`gitbus-hook RUNTIME [--wait]`: what a runtime's hooks run, with the event on stdin.

It runs after every tool call, so while there is nothing to say it imports almost nothing: `json` alone
would cost as much as starting Python. Exit 2 would discard the user's prompt, so whatever goes wrong, it
exits 0 within seconds, with one line on stderr.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import sys
from _json import encode_basestring_ascii as quote

from gitbus.home import Home
from gitbus.version import __version__
from gitbus_registry import PROJECT_VARIABLE

# Well inside the time-out that `install` gives the runtime, which would discard mail already marked read.
_DEADLINE_S = 5
_NOTHING = b'{"result":null}\n'
_USAGE = "usage: gitbus-hook RUNTIME [--wait], with the event on stdin. See: gitbus install --help"


def main() -> None:
    status = 0
    try:
        _signal.signal(_signal.SIGALRM, lambda *_: _exit_with(f"no answer in {_DEADLINE_S} s. Run: gitbus doctor"))
        _signal.alarm(_DEADLINE_S)
        status = _run(sys.argv[1:])
    except BaseException as error:
        _exit_with(getattr(error, "message", None) or repr(error))
    os._exit(status)


def _run(words: list[str]) -> int:
    # A closed standard stream must stay unwritable, not become the socket.
    while os.open(os.devnull, os.O_RDONLY) <= 2:
        pass
    if not words or words[0].startswith("-") or words[1:] not in ([], ["--wait"]):
        _exit_with(_USAGE)
    runtime, event = words[0], sys.stdin.buffer.read().decode(errors="replace")
    # The session may have moved on to another directory, but its bus is that of the project that it started in.
    home = Home(directory=os.environ.get(PROJECT_VARIABLE))
    if home.is_fallback and not os.path.exists(home.path):
        return 0  # hooks that are installed for the user also run in projects that have no bus
    os.environ["GITBUS_HOME"] = home.path
    if words[1:]:
        from . import waiter

        _signal.alarm(0)
        return waiter.wait(runtime, event)
    if (response := _ask_running_committer(home, runtime, event)) != _NOTHING:
        from . import handover

        handover.hand_over(runtime, event, response)
    return 0


def _ask_running_committer(home: Home, runtime: str, event: str) -> bytes | None:
    """None leaves it to the ordinary client, which can start a committer or replace an older one."""
    connection = _socket.socket(_socket.AF_UNIX)
    environment = ",".join(f"{quote(name)}:{quote(value)}" for name, value in os.environ.items())
    arguments = f'"runtime":{quote(runtime)},"event":{quote(event)},"environment":{{{environment}}}'
    hello = f'{{"protocol":1,"bus":{quote(home.bus_id())}}}'
    try:
        connection.connect(home.socket_path())
        if f'"version":"{__version__}"'.encode() not in _exchange(connection, hello):
            return None
        return _exchange(connection, f'{{"op":"hook","caller":{{"cwd":{quote(os.getcwd())}}},"args":{{{arguments}}}}}')
    except OSError:
        return None
    finally:
        connection.close()


def _exchange(connection: _socket.socket, request: str) -> bytes:
    connection.sendall(request.encode() + b"\n")
    response = b""
    while not response.endswith(b"\n"):
        if not (received := connection.recv(65536)):
            raise ConnectionResetError
        response += received
    return response


def _exit_with(problem: str) -> None:
    try:
        os.write(2, f"gitbus-hook: {' '.join(problem.split())}\n".encode(errors="replace"))
    finally:
        os._exit(0)
