"""`mcp`."""

import sys
from contextlib import redirect_stdout
from typing import Any

import click

from agent_sdk.cli.options import announce, session_flag, session_flags, session_options
from agent_sdk.home import Home
from agent_sdk.records.database import require_extra


@click.command()
@click.option("--name", default="mcp", help="The agent name of its sessions and keys (mcp).")
@session_flags
@session_flag
@click.pass_obj
def mcp(home: Home, /, name: str, session_id: int | None, new: bool, **flags: Any) -> None:
    """Offer every action as an MCP tool, over standard input and output.

    In live mode, each payment waits for a person unless you add --execution-mode auto.
    """
    require_extra("mcp", "The MCP server")
    from agent_sdk.mcp.server import serve_stdio
    from agent_sdk.mcp.session import client_session
    from agent_sdk.mcp.toolbox import Toolbox

    # Standard output carries the protocol, so nothing may be logged there.
    with redirect_stdout(sys.stderr):
        options = session_options(**flags)
        record, project = client_session(home, name, options, session_id=session_id, new=new)
        announce(record)
        toolbox = Toolbox(home, record, project)
    serve_stdio(toolbox)
