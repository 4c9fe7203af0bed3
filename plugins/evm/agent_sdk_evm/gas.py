"""Gas estimates, and the margin that each gas schedule needs on top of them."""

from enum import Enum, auto

from agent_sdk_core import RpcError
from agent_sdk_evm.dialects import is_invalid_parameter
from agent_sdk_evm.networks import Network
from agent_sdk_evm.pipeline import BatchPipeline, Coroutine
from agent_sdk_evm.replies import Block, quantity

# A native transfer with at most this gas limit cannot run code that moves anything.
TRANSFER_GAS = 21_000
# EIP-7825's cap on one transaction. Since Amsterdam, state gas comes on top of it.
GAS_CAP = 2**24
# EIP-8037's state gas, which Amsterdam introduces.
NEW_SLOT_GAS = 97_920
NEW_ACCOUNT_GAS = 183_600
# Two new storage slots, as when a pool's next block updates its price record.
MIN_MARGIN = 50_000
# The same with EIP-8038's cold access and write. It also covers one new account.
MIN_AMSTERDAM_MARGIN = 2 * (NEW_SLOT_GAS + 13_000)
DAY_SECONDS = 86_400


class GasSchedule(Enum):
    PRE_AMSTERDAM = auto()
    # On the day of activation, a call may be estimated before the fork and mined after it.
    TRANSITION = auto()
    AMSTERDAM = auto()


def get_gas_schedule(spec: Network, head: Block) -> GasSchedule:
    if head.has_access_list or spec.has_amsterdam_gas(head.timestamp - DAY_SECONDS):
        return GasSchedule.AMSTERDAM
    is_activation_day = spec.has_amsterdam_gas(head.timestamp)
    return GasSchedule.TRANSITION if is_activation_day else GasSchedule.PRE_AMSTERDAM


def compute_gas_limit(estimate: int, schedule: GasSchedule, *, runs_code: bool) -> int:
    """`estimate` plus a margin, since the state may change before the call is mined."""
    has_state_gas = runs_code and schedule is not GasSchedule.PRE_AMSTERDAM
    margin = max(estimate // 4, MIN_AMSTERDAM_MARGIN if has_state_gas else MIN_MARGIN)
    if not runs_code and schedule is GasSchedule.TRANSITION:
        margin = NEW_ACCOUNT_GAS
    elif not runs_code and estimate <= TRANSFER_GAS:
        margin = 0
    is_capped = estimate <= GAS_CAP and schedule is not GasSchedule.AMSTERDAM
    return min(estimate + margin, GAS_CAP) if is_capped else estimate + margin


def is_transfer_gas_exact(estimate: int, spec: Network, schedule: GasSchedule) -> bool:
    """Whether a native transfer to an account without code needs no margin on `estimate`."""
    if spec.has_l1_gas or schedule is GasSchedule.TRANSITION:
        return False
    # Since Amsterdam, a higher estimate is the cost of a new account, which cannot rise.
    return estimate <= TRANSFER_GAS or schedule is GasSchedule.AMSTERDAM


class GasEstimator:
    """Estimates at the `latest` block, or without that parameter on a node that rejects it."""

    def __init__(self) -> None:
        self._block_parameters: tuple[str, ...] = ("latest",)

    def estimate_gas(self, pipeline: BatchPipeline, message: dict[str, str]) -> Coroutine[int]:
        block_parameters = self._block_parameters
        query = pipeline.batch.ask("eth_estimateGas", message, *block_parameters)
        yield
        if block_parameters and is_invalid_parameter(query.answer):
            query = pipeline.batch.ask("eth_estimateGas", message)
            yield
            if not isinstance(query.answer, RpcError):
                self._block_parameters = ()
        return max(quantity(query.answer), 1)
