"""`agent-sdk`: finds a command among ours and the plugins', and turns errors into exit statuses."""

import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agent_sdk.home import Home
from agent_sdk_core import (
    AgentError,
    Command,
    InvalidRequestError,
    did_you_mean,
    print_json,
    printable,
)

if TYPE_CHECKING:
    from agent_sdk.agent import Agent

# The shortest recovery phrase: 12 words of 3 letters.
MIN_KEY_LENGTH = 47

COMMANDS = {
    name: Command(name, f"agent_sdk.cli.{module}:{name}", help)
    for name, module, help in [
        ("init", "init", "Make a project that runs, with a test."),
        ("run", "run", "Run one job of an agent."),
        ("stop", "run", "Run the stop function, and end the session."),
        ("update", "sessions", "Change a session's settings, allocation, limits or version."),
        ("pause", "sessions", "Stop a session from signing anything new."),
        ("resume", "sessions", "Let a paused session go on."),
        ("sessions", "sessions", "List sessions."),
        ("logs", "logs", "Show a session's log."),
        ("operations", "operations", "List, settle, bump or cancel open operations."),
        ("approvals", "approvals", "List, approve or reject payments that wait for a person."),
        ("identity", "identity", "Link a renamed or moved project to its agent."),
        ("publish", "versions", "Snapshot an agent's code and manifest."),
        ("versions", "versions", "List published snapshots."),
        ("start", "start", "Start a scheduled session of a published agent."),
        ("serve", "serve", "Run the scheduler, the dashboard and the HTTP API."),
        ("worker", "worker", "Run jobs that Temporal schedules."),
        ("mcp", "mcp", "Offer every action as an MCP tool."),
        ("backup", "backup", "Copy the store to a file."),
        ("restore", "backup", "Put a backup in the store's place."),
        ("move", "move", "Move the store from SQLite to PostgreSQL."),
        ("plugins", "doctor", "List the installed plugins."),
        ("doctor", "doctor", "Check the manifest, plugins, store and endpoints."),
    ]
}


class _Commands(click.Group):
    """Imports a command's module only when it is used."""

    def _all(self, context: click.Context) -> dict[str, Command]:
        claims = context.ensure_object(Home).plugins.claims("register_commands")
        return COMMANDS | {
            name: found[0][1] for name, found in claims.items() if name not in COMMANDS
        }

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._all(ctx))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(each.name, each.help) for each in self._all(ctx).values()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        home = ctx.ensure_object(Home)
        found = COMMANDS.get(cmd_name)
        if found is None:
            from agent_sdk.cli.plugin_host import PluginHost

            try:
                plugin, found = home.plugins.find("register_commands", cmd_name, "command")
            except AgentError as error:
                if "pip install" in error.message or error.code != "missing_plugin":
                    raise
                ctx.fail(f"No such command {cmd_name!r}.{did_you_mean(cmd_name, self._all(ctx))}")
            ctx.meta["obj"] = PluginHost(home, plugin)
        command: click.Command = pkgutil.resolve_name(found.target)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="agent-sdk")
@click.pass_context
def cli(context: click.Context) -> None:
    """Run agents that move money, on paper or live."""
    context.obj = context.meta.get("obj", context.obj)


def _exit_status(command: click.Command, arguments: Sequence[str], **options: Any) -> int:
    try:
        status = command.main(arguments, standalone_mode=False, **options)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 2
    except click.ClickException as error:
        return _report(error.format_message(), "bad_usage", error.exit_code, arguments)
    except click.Abort:
        return 1
    except AgentError as error:
        status = 2 if isinstance(error, InvalidRequestError) else 1
        return _report(error.message, error.code, status, arguments)
    except Exception:
        import traceback

        return _report(traceback.format_exc(), "internal_error", 1, arguments)
    return status if isinstance(status, int) else 0


def _report(message: str, code: str, status: int, arguments: Sequence[str]) -> int:
    from agent_sdk.cli.key_arguments import redact_error_message

    message = printable(redact_error_message(message, arguments))
    click.echo(f"Error: {message}", err=True)
    if "--json" in arguments:
        print_json({"error": message, "code": code})
    return status


def _prepare_streams() -> None:
    # A log line must never fail because the terminal's encoding lacks one of its characters.
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")


def main() -> None:
    _prepare_streams()
    arguments = sys.argv[1:]
    long_arguments = [each for each in arguments if len(each) >= MIN_KEY_LENGTH and "/" not in each]
    if long_arguments and arguments[0] in COMMANDS:
        from agent_sdk.cli.key_arguments import conceal_key_arguments

        conceal_key_arguments(long_arguments)
    sys.exit(_exit_status(cli, arguments, prog_name="agent-sdk"))


def run_from_script(agent: Agent, file: Path) -> None:
    """`agent-sdk run FILE`, for code that is already imported. Returns if the job succeeds."""
    from agent_sdk.cli.run import script_command

    _prepare_streams()
    if status := _exit_status(script_command(agent, file), sys.argv[1:]):
        sys.exit(status)
