"""The MCP server: a confined door that acts as whichever agent is calling."""
