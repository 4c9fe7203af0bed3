"""Reading `--allocate`, `--limit` and `--allow` as people type them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from agent_sdk_core import (
    ConfigurationError,
    InvalidRequestError,
    Services,
    did_you_mean,
    parse_decimal,
    printable,
    to_base_units,
)
from agent_sdk_limits.rules import USD_DECIMALS, Grant

LIMITS = ("per-operation", "per-day")
MAX_ALLOWED = 100_000
# Polymarket's relayer pays the gas for it.
NEEDS_NO_GAS = "pUSD"


@contextmanager
def _naming(flag: str, given: str, code: str) -> Iterator[None]:
    place = f"{flag} {printable(given.strip())[:120]}"
    try:
        yield
    except ValueError as error:
        raise ConfigurationError(f"{place}: the amount {error}.", code=code) from None
    except InvalidRequestError as error:
        raise ConfigurationError(f"{place}: {error.message}", code=code) from None


def _is_only(word: str, values: Sequence[str]) -> bool:
    return all(value.strip().lower() == word for value in values)


def parse_grants(
    services: Services, values: Sequence[str], earlier_grants: Mapping[str, Grant]
) -> dict[str, Grant]:
    """By asset. `all`, or nothing, gives none."""
    if _is_only("all", values):
        return {}
    grants: dict[str, Grant] = {}
    for value in values:
        with _naming("--allocate", value, "bad_allocation"):
            asset, grant = _parse_grant(services, value, earlier_grants)
            if grants.setdefault(asset, grant) != grant:
                raise InvalidRequestError("that asset is given twice. Give each once.")
    for asset, grant in grants.items():
        chain = services.chain(asset.partition("/")[0])
        gas = grants.get(str(chain.native.asset))
        if grant.amount and not (gas and gas.amount) and not grant.name.endswith(NEEDS_NO_GAS):
            raise ConfigurationError(
                f"The allocation has {grant.name}, but no gas to move it with. "
                f"Add --allocate {chain.network}/{chain.native.symbol}=AMOUNT.",
                code="allocation_lacks_gas",
            )
    return grants


def _parse_grant(
    services: Services, value: str, earlier_grants: Mapping[str, Grant]
) -> tuple[str, Grant]:
    if value.strip().lower() == "all":
        raise InvalidRequestError("it cannot be combined with amounts. Give one or the other.")
    found = re.fullmatch(r"([^/=]+)/([^/=]+)(?:/\s*([0-9]{1,78})\s*)?=(.*)", value.strip())
    if not found:
        raise InvalidRequestError(
            "write NETWORK/TOKEN=AMOUNT in whole tokens, such as ethereum:8453/USDC=250, or all."
        )
    network, name, token_id, amount = found.groups()
    chain = services.chain(network)
    # A live session must have a wallet there.
    services.address(chain.network)
    asset = replace(chain.asset(name.strip()), token_id=token_id and str(int(token_id)))
    grant, whole_tokens = Grant.of(chain, asset), parse_decimal(amount)
    earlier = earlier_grants.get(str(asset))
    # An update repeats the unchanged amounts, which a new display multiplier must not resize.
    if earlier and earlier.to_base_units(whole_tokens) == earlier.amount:
        return str(asset), earlier
    return str(asset), replace(grant, amount=grant.to_base_units(whole_tokens))


def parse_limits(values: Sequence[str]) -> dict[str, int]:
    """By name, in millionths of a dollar."""
    limits: dict[str, int] = {}
    for value in () if _is_only("none", values) else values:
        with _naming("--limit", value, "bad_limit"):
            name, equals, amount = value.partition("=")
            name = name.strip().lower().replace("_", "-")
            if not equals or name not in LIMITS:
                hint = did_you_mean(name, LIMITS) if equals else ""
                raise InvalidRequestError(f"write per-operation=USD, per-day=USD or none.{hint}")
            usd = parse_decimal(amount.strip().removeprefix("$"))
            cap = to_base_units(usd, USD_DECIMALS)
            if limits.setdefault(name, cap) != cap:
                raise InvalidRequestError("that limit is given twice. Give each once.")
    return limits


def parse_allowed(services: Services, values: Sequence[str]) -> list[str]:
    """The addresses, in their canonical spelling. `any`, or nothing, gives none."""
    if len(values) > MAX_ALLOWED:
        raise ConfigurationError(
            f"--allow has over {MAX_ALLOWED:,} addresses, which is the limit.",
            code="bad_allow_list",
        )
    families = services.registered("register_chains")
    allowed = []
    for value in () if _is_only("any", values) else values:
        with _naming("--allow", value[:50], "bad_allow_list"):
            allowed.append(_parse_address(services, families, value.strip()))
    return list(dict.fromkeys(allowed))


def _parse_address(services: Services, families: Sequence[str], text: str) -> str:
    causes = []
    for family in families:
        try:
            return services.family(family).parse_address(text)
        except InvalidRequestError as error:
            causes.append(f"As an address of {family}: {error.message}")
    raise InvalidRequestError(" ".join(causes) or "no chain family is installed to check it.")
