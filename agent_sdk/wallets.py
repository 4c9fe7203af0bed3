"""`--wallet` values, turned into a reference and an address for each chain family."""

import re
from collections.abc import Sequence

from agent_sdk.home import Home
from agent_sdk_core import ConfigurationError, SignerSource, conceal


def identify_wallets(
    home: Home, given: Sequence[str], wallet_type: str | None
) -> tuple[dict[str, str], dict[str, str]]:
    """By family: where each key is, and its address. One must be of `wallet_type`, if given."""
    references: dict[str, str] = {}
    addresses: dict[str, str] = {}
    with home.detached() as runtime:
        if wallet_type:
            runtime.family(wallet_type)
        installed = list(home.plugins.claims("register_chains"))
        for reference in map(_reference, given):
            scheme = reference.partition(":")[0]
            source: SignerSource = runtime.provide("register_signers", scheme, "wallet scheme")
            # A phrase fits every family, so it goes to the first that has no wallet yet.
            families = sorted(installed, key=lambda name: (name in references, name != wallet_type))
            family, address = source.identify(reference, families)
            if family in references:
                raise ConfigurationError(
                    f"{references[family]} and {reference} are both {family} wallets. "
                    "Give --wallet once for each chain family."
                )
            references[family], addresses[family] = reference, address
    if wallet_type and wallet_type not in references:
        raise ConfigurationError(
            f"This agent's walletType is {wallet_type}, but no --wallet holds such a key."
        )
    return references, addresses


def _reference(given: str) -> str:
    given = given.strip()
    if re.fullmatch(r"[\w.-]{1,40}", given):
        return f"keystore:{given}"
    scheme, colon, place = given.partition(":")
    if not colon or (scheme.lower() == "env" and not re.fullmatch(r"[A-Za-z_]\w{0,59}", place)):
        conceal(place or given)
        raise ConfigurationError(
            "--wallet takes a wallet's name, or env:VARIABLE with the variable's name and no $. "
            "Never put a key on the command line: other users of this machine can read it there."
        )
    return f"{scheme.lower()}:{place}"
