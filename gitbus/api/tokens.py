"""Bearer tokens for `gitbus serve`. The committer is only ever told a token's SHA-256 digest."""

from typing import Annotated, Literal, TypedDict

from .fields import Matching
from .operation import Request

# The code of the refusal that a request gets once its token no longer works.
BAD_TOKEN = "unauthorized"
TOKENS_FILE = "tokens.json"


class TokenView(TypedDict):
    id: str
    agent: str
    created_at: str
    expires_at: str | None
    state: Literal["active", "expired", "agent_gone"]


class TokenCreate(Request[TokenView], name="token_create", repeatable=True):
    agent: str
    digest: Annotated[str, Matching("[0-9a-f]{64}")]
    lifetime_s: float = 0  # 0 is for ever


class TokenList(Request[list[TokenView]], name="token_list", repeatable=True):
    pass


class TokenRevoke(Request[TokenView], name="token_revoke"):
    id: str


class ActiveToken(TypedDict):
    agent: str
    left_s: float | None


class ActiveTokens(Request[dict[str, ActiveToken]], name="active_tokens", repeatable=True):
    """The tokens that work now, by digest."""
