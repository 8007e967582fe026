"""The browser tabs that a run has let in, kept so that they carry on after a restart.

Each run has a new token, and no token is written to disk. Instead a tab that has the token tells the server a public
key, whose private half never leaves the tab's memory. After a restart the tab signs the new run's challenge, and gets
the new token. So what an open tab says to a program that takes the port between runs opens no later one.
"""

import base64
import json
import secrets
import threading
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils

from gitbus.home import Home
from gitbus.store import durable

# Each page that a tab loads has a key of its own.
_MOST_TABS = 200
_KEY_CHARACTERS = 88
_NUMBER_BYTES = 32


class Tabs:
    """The public keys of one human's tabs on one port. A browser treats each port as a separate origin."""

    def __init__(self, home: Home, human: str | None, port: int) -> None:
        self.challenge = secrets.token_urlsafe(24)
        self._path = _directory(home, human) / f"{port}.json"
        self._lock = threading.Lock()
        self._keys: dict[str, None] = {}  # the one heard from last comes last
        with suppress(OSError, ValueError, TypeError):  # then its tabs need the new URL
            self._keys = dict.fromkeys(json.loads(self._path.read_bytes()))
        self._save()

    def remember(self, key: str) -> None:
        """Add a tab's public key. Call this only for a request that had the token."""
        if len(key) != _KEY_CHARACTERS:
            return
        with self._lock:
            is_new = key not in self._keys
            self._keys = dict.fromkeys([*(other for other in self._keys if other != key), key][-_MOST_TABS:])
            if is_new:
                self._save()

    def has_signed(self, key: str, signature: str, host: str) -> bool:
        """Whether a known tab signed this run's challenge. It signs `host` too, so another port cannot relay one."""
        if key not in self._keys:
            return False
        try:
            public = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), base64.b64decode(key))
            numbers = base64.b64decode(signature)  # WebCrypto puts r and s side by side
            r, s = int.from_bytes(numbers[:_NUMBER_BYTES], "big"), int.from_bytes(numbers[_NUMBER_BYTES:], "big")
            signed = f"{host} {self.challenge}".encode()
            public.verify(utils.encode_dss_signature(r, s), signed, ec.ECDSA(hashes.SHA256()))
        except (ValueError, InvalidSignature):
            return False
        return True

    def _save(self) -> None:
        with suppress(OSError):  # a full disk must not keep a person from the page that would tell them of it
            self._path.parent.mkdir(parents=True, exist_ok=True)
            durable.save(str(self._path), json.dumps([*self._keys]).encode())


def earlier_ports(home: Home, human: str | None) -> list[int]:
    """Return the ports on which this human has had the page, the latest first."""
    files = (path for path in _directory(home, human).glob("*.json") if path.stem.isdecimal())
    return [int(path.stem) for path in sorted(files, key=lambda path: -path.stat().st_mtime)]


def sign_out(home: Home, human: str | None) -> None:
    """Forget this human's tabs. The ports stay, and with them the drafts."""
    for port in reversed(earlier_ports(home, human)):
        durable.save(str(_directory(home, human) / f"{port}.json"), b"[]")


def _directory(home: Home, human: str | None) -> Path:
    return Path(home.file("web"), human or "_read-only")
