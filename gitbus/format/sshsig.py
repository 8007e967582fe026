"""OpenSSH signatures (SSHSIG) with Ed25519, in the one encoding that gitbus accepts.

A commit's id covers its signature, so a second encoding would let anyone copy a message under a new id.
"""

import base64
import binascii
import contextlib
import hashlib
from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from nacl.bindings import crypto_sign, crypto_sign_open
from nacl.exceptions import BadSignatureError

from . import Invalid


def _string(data: bytes) -> bytes:
    return len(data).to_bytes(4, "big") + data


_BEGIN = b"-----BEGIN SSH SIGNATURE-----\n"
_END = b"\n-----END SSH SIGNATURE-----"
_ALGORITHM = _string(b"ssh-ed25519")
_CONTEXT = _string(b"git") + _string(b"") + _string(b"sha512")
_KEY_AT = slice(33, 65)
_SIGNED_START = b"SSHSIG" + _CONTEXT + _string(bytes(64))[:4]
_BEFORE_KEY = b"SSHSIG\0\0\0\1" + _string(_ALGORITHM + _string(bytes(32)))[:-32]
_BEFORE_SIGNATURE = _CONTEXT + _string(_ALGORITHM + _string(bytes(64)))[:-64]


def _signed_data(payload: bytes) -> bytes:
    return _SIGNED_START + hashlib.sha512(payload).digest()


def _armour(raw_key: bytes, signature: bytes) -> bytes:
    text = binascii.b2a_base64(_BEFORE_KEY + raw_key + _BEFORE_SIGNATURE + signature, newline=False)
    return b"%s%s\n%s\n%s\n%s%s" % (_BEGIN, text[:70], text[70:140], text[140:210], text[210:], _END)


@lru_cache(maxsize=2048)
def _public(raw_key: bytes) -> str:
    return "ssh-ed25519 " + base64.b64encode(_ALGORITHM + _string(raw_key)).decode()


def raw_key(public: str) -> bytes:
    """Return the 32 bytes of a public key as the registry spells it."""
    return base64.b64decode(public.partition(" ")[2])[-32:]


class SigningKey:
    """libsodium signs, since it gives the same bytes as OpenSSL in 60% of the time."""

    def __init__(self, private: Ed25519PrivateKey | None = None) -> None:
        self.private = private or Ed25519PrivateKey.generate()
        self._raw_key = self.private.public_key().public_bytes_raw()
        self._pair = self.private.private_bytes_raw() + self._raw_key
        self.public = _public(self._raw_key)

    def sign(self, payload: bytes) -> bytes:
        return _armour(self._raw_key, crypto_sign(_signed_data(payload), self._pair)[:64])


def verify(armoured: bytes, payload: bytes) -> str:
    """Return the public key that signed the payload. Whether to trust that key is not decided here."""
    try:
        blob = base64.b64decode(armoured[len(_BEGIN) : -len(_END)])
    except binascii.Error:
        blob = b""
    raw_key, signature = blob[_KEY_AT], blob[-64:]
    if len(raw_key) != 32 or _armour(raw_key, signature) != armoured:
        raise Invalid("bad_signature", "the signature is not a canonically encoded Ed25519 SSHSIG")
    if not _matches(raw_key, signature, _signed_data(payload)):
        raise Invalid("bad_signature", "the signature does not match the commit")
    return _public(raw_key)


def _matches(raw_key: bytes, signature: bytes, data: bytes) -> bool:
    """Whether OpenSSL accepts a signature. Its rule is the format's, and every machine must give the same verdict.

    libsodium is asked first, since it takes 60% of the time. It accepts nothing that OpenSSL refuses, but it does
    refuse a few odd signatures that OpenSSL accepts: those whose key or R is a point of small order.
    """
    with contextlib.suppress(BadSignatureError):
        crypto_sign_open(signature + data, raw_key)
        return True
    with contextlib.suppress(InvalidSignature):
        Ed25519PublicKey.from_public_bytes(raw_key).verify(signature, data)
        return True
    return False
