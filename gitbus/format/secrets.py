"""Spots credentials with an unmistakable shape, since history cannot be taken back."""

import re

from gitbus.api.errors import Refused

from . import bearer

LONGEST_MATCH = 512

# Each starts with a literal, which `re` scans for quickly. The look-behinds keep it at a word's start.
_SHAPES = [
    (name, re.compile(pattern))
    for name, pattern in {
        "a private key": rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----",
        "an AWS access key": rb"A[KS]IA(?<!\w....)[0-9A-Z]{16}\b",
        "a GitHub token": rb"gh[pousr]_(?<!\w....)[A-Za-z0-9]{36}",
        "a GitHub access token": rb"github_pat_\w{50}",
        "a GitLab token": rb"glpat-[\w-]{20}",
        "a Slack token": rb"xox[abeprs]-[0-9]+-[A-Za-z0-9-]{10}",
        "an Anthropic or OpenAI key": rb"sk-(?<![\w-]...)(?:(?:ant|proj|svcacct|admin)-[\w-]{32}|[A-Za-z0-9]{40})",
        "a Google API key": rb"AIza(?<!\w....)[\w-]{35}(?![\w-])",
        "a Stripe key": rb"k_live_(?<=[sr].......)[A-Za-z0-9]{24}",
        "an npm token": rb"npm_(?<!\w....)[A-Za-z0-9]{36}\b",
        "a PyPI token": rb"pypi-AgE[\w-]{50}",
        "a gitbus invite": rb"gitbus1_[\w-]{100}",
        "a gitbus token": bearer.PATTERN.encode(),
    }.items()
]
# It is often only an example, so it gets a warning. What starts like a variable or a placeholder gets none.
_PASSWORD_IN_URL = re.compile(rb"://[^\s/:@]{0,128}:(?![$<{*]|%[(s])[^\s/@]{1,256}@[\w\[]")


def has_password_in_url(data: bytes) -> bool:
    return bool(_PASSWORD_IN_URL.search(data))


def refuse_secrets(data: bytes, where: str, remedy: str = "Remove it, or add --allow-secret.") -> None:
    for name, shape in _SHAPES:
        if shape.search(data):
            raise Refused("secret", f"{where} seems to hold {name}, and history keeps what is sent. {remedy}")
