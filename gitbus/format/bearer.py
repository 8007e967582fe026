"""What a bearer token looks like, and what is kept in its place."""

import base64
import hashlib

PREFIX = "gitbus_http_"
PATTERN = PREFIX + r"[\w-]{43}"
RANDOM_BYTES = 32


def encode(random: bytes) -> str:
    return PREFIX + base64.urlsafe_b64encode(random).decode().rstrip("=")


def digest(token: str) -> str:
    """Hash a token. It is random and long, so a slow or salted hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def id_of(digest: str) -> str:
    return digest[:12]
