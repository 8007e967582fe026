"""`gitbus serve`: the MCP tools over HTTP, for agents that have a bearer token and no machine of their own."""
