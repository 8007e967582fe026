"""Two libraries check signatures, and together they must give OpenSSL's verdict, as the first release did."""

import hashlib
import random

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from nacl.bindings import crypto_sign_open
from nacl.exceptions import BadSignatureError

from gitbus.format import sshsig

ORDER = 2**252 + 27742317777372353535851937790883648493
IDENTITY = (1).to_bytes(32, "little")
SEED, DATA = bytes(range(32)), b"data"
PRIVATE = Ed25519PrivateKey.from_private_bytes(SEED)
PUBLIC = PRIVATE.public_key().public_bytes_raw()


def number(data):
    return int.from_bytes(data, "little")


def openssl_accepts(key, signature):
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, DATA)
    except InvalidSignature:
        return False
    return True


def signed_with_a_nonce_of_zero():
    secret = number(hashlib.sha512(SEED).digest()[:32]) & (2**254 - 8) | 2**254
    challenge = number(hashlib.sha512(IDENTITY + PUBLIC + DATA).digest())
    return IDENTITY + (challenge * secret % ORDER).to_bytes(32, "little")


@pytest.mark.parametrize(
    ("key", "signature"), [(PUBLIC, signed_with_a_nonce_of_zero()), (IDENTITY, IDENTITY + bytes(32))]
)
def test_what_only_libsodium_refuses_is_valid(key, signature):
    with pytest.raises(BadSignatureError):
        crypto_sign_open(signature + DATA, key)
    assert openssl_accepts(key, signature) and sshsig._matches(key, signature, DATA)


def test_a_changed_signature_or_key_is_refused_by_both():
    good, chance = PRIVATE.sign(DATA), random.Random(0)
    assert sshsig._matches(PUBLIC, good, DATA)
    unreduced = good[:32] + (number(good[32:]) + ORDER).to_bytes(32, "little")
    flipped = [(number(PUBLIC + good) ^ 1 << chance.randrange(768)).to_bytes(96, "little") for _ in range(100)]
    for both in (PUBLIC + unreduced, *flipped):
        assert not openssl_accepts(both[:32], both[32:]) and not sshsig._matches(both[:32], both[32:], DATA)
