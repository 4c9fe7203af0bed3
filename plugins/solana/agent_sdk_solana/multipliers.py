"""Display multipliers of Token-2022 mints: the scaled UI amount and interest-bearing extensions."""

import math
import struct
from decimal import Decimal

from agent_sdk_solana.accounts import Account, MintAccount

CLOCK_SYSVAR = "SysvarC1ock11111111111111111111111111111111"
_INTEREST_BEARING, _SCALED_UI_AMOUNT = 10, 25
_SECONDS_PER_YEAR = 365.24 * 86_400
_BASIS_POINTS = 10_000


def get_cluster_time(clock_sysvar: Account) -> int:
    """Return the Unix time that the token program would use."""
    return int.from_bytes(clock_sysvar.data[32:40], "little", signed=True)


def has_multiplier(mint: MintAccount) -> bool:
    return _SCALED_UI_AMOUNT in mint.extensions or _INTEREST_BEARING in mint.extensions


def compute_multiplier(mint: MintAccount, cluster_time: int) -> Decimal:
    """Return the multiplier at `cluster_time`. The program stores and computes it as an f64."""
    if config := mint.extensions.get(_SCALED_UI_AMOUNT):
        previous, effective_at, scheduled = struct.unpack("<32xdqd", config)
        return Decimal(repr(scheduled if cluster_time >= effective_at else previous))
    if config := mint.extensions.get(_INTEREST_BEARING):
        created_at, average_rate, updated_at, rate = struct.unpack("<32xqhqh", config)
        accrual = average_rate * (updated_at - created_at) + rate * (cluster_time - updated_at)
        return Decimal(repr(math.exp(accrual / _SECONDS_PER_YEAR / _BASIS_POINTS)))
    return Decimal(1)
