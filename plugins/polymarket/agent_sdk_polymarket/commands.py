"""`agent-sdk polymarket setup`."""

import click

from agent_sdk_core import Ask, ConfigurationError, Host, Services, print_json
from agent_sdk_polymarket.amounts import text
from agent_sdk_polymarket.assets import ACCOUNT_KEY, PUSD
from agent_sdk_polymarket.funding import Lacking
from agent_sdk_polymarket.venue import venue_of

SETUP_SECONDS = 300


def set_up(services: Services) -> dict[str, object]:
    """Do whatever the session's key still needs before it can trade, and say what that was."""
    venue = venue_of(services)
    polygon, account = venue.polygon, venue.polygon.account
    venue.live.geoblock.check()
    venue.live.clob.credentials()
    for earlier in services.operations.open():
        if earlier.kind == "polymarket.setup":
            services.operations.follow(earlier.id, timeout=SETUP_SECONDS)
    lacking = Lacking(deploy=not polygon.is_deployed(), grants=polygon.missing())
    if lacking.deploy and account.kind != "deposit":
        raise ConfigurationError(
            f"This key has no {account.kind} account, and only polymarket.com ever made those. "
            "Unset AGENT_SDK_POLYMARKET_WALLET to use the deposit wallet.",
            code="unsupported_account",
        )
    if lacking.deploy or lacking.grants:
        services.operations.run("polymarket.setup", Ask(lacking), timeout=SETUP_SECONDS)
    venue.live.refresh_balance()
    services.state.set(services.session.ledger, ACCOUNT_KEY.format(address=account.key), b"1")
    return {
        "address": account.wallet,
        "kind": account.kind,
        "deployed": lacking.deploy,
        "approvals": len(lacking.grants),
        "balanceUsd": text(polygon.balance(PUSD)),
    }


@click.group()
def polymarket() -> None:
    """Set up a wallet for Polymarket."""


@polymarket.command()
@click.option("--wallet", required=True, metavar="NAME", help="A stored wallet, or env:VARIABLE.")
@click.option("--json", "as_json", is_flag=True, help="End with one line of JSON.")
@click.pass_obj
def setup(host: Host, wallet: str, as_json: bool) -> None:
    """Deploy the key's Polymarket wallet, and approve the contracts that trade and redeem.

    It acts on the real Polygon, does only what is missing, and moves no funds.
    """
    with host.wallet_job(wallet) as services:
        done = set_up(services)
    if as_json:
        print_json(done)
        return
    if done["deployed"]:
        click.echo("Deployed the deposit wallet.")
    click.echo(
        f"Gave {done['approvals']} approvals." if done["approvals"] else "Nothing to approve."
    )
    click.echo(
        f"{done['address']} is ready, and holds {done['balanceUsd']} pUSD. "
        "An agent funds it with agent.platforms.polymarket.deposit()."
    )
