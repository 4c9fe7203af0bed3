"""The terminal's offer to adopt a wallet."""

import sys

import click

from agent_sdk.adoption import ADOPTION_WARNING, Findings, adopt_findings
from agent_sdk.home import Home


def is_interactive() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


def offer_adoption(home: Home, findings: Findings) -> bool:
    """Show `findings`, if there are any, and return whether the user adopted them."""
    if not findings:
        return False
    click.echo("\n".join([*findings.format_lines(), ADOPTION_WARNING]), err=True)
    if not click.confirm("Adopt them, and allow new payments?", err=True):
        return False
    adopt_findings(home, findings)
    return True
