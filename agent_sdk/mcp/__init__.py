"""`agent-sdk mcp`: the installed actions as tools for an MCP client."""
