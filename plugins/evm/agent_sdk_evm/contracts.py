"""`agent.evm`: reading contracts, building calldata, and web3.py on the SDK's road."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from pydantic import model_validator

from agent_sdk_core import (
    AgentError,
    InvalidRequestError,
    Request,
    Services,
    action,
    at_once,
    family_name,
)
from agent_sdk_evm.abi import Function
from agent_sdk_evm.networks import FAMILY

if TYPE_CHECKING:
    from web3 import Web3

    from agent_sdk_evm.chain import EvmChain


class Read(Request):
    """The arguments of one `read`: a dict, or a tuple in the same order."""

    network: str
    address: str
    signature: str
    args: tuple[Any, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _name_fields(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            names = ("network", "address", "signature")
            return {**dict(zip(names, given, strict=False)), "args": given[3:]}
        return given


def evm_chain(services: Services, network: str) -> EvmChain:
    if family_name(network) != FAMILY:
        raise InvalidRequestError(
            f"{network[:60]!r} is no EVM network. Write one like '{FAMILY}:8453'.",
            code="unknown_network",
        )
    return cast("EvmChain", services.chain(network))


class Contracts:
    """Any contract on an EVM network."""

    def __init__(self, services: Services) -> None:
        self._services = services

    @action
    def read(self, network: str, address: str, signature: str, *args: Any) -> Any:
        """Call a function such as "balanceOf(address)(uint256)", and decode what it returns."""
        read = Read(network=network, address=address, signature=signature, args=args)
        [value] = self._read_network([read])
        if isinstance(value, AgentError):
            raise value
        return value

    @action
    def read_many(self, calls: list[Read], allow_failure: bool = False) -> list[Any]:
        """Make many reads, with one request to each network and all networks at once.

        Each call is the arguments of `read`. With `allow_failure`, one that reverts gives None.
        """
        rows = defaultdict(list)
        for row, call in enumerate(calls):
            rows[call.network].append(row)
        groups = list(rows.values())
        answers = at_once(lambda group: self._read_network([calls[row] for row in group]), groups)
        values: list[Any] = [None] * len(calls)
        for group, found in zip(groups, answers, strict=True):
            for row, value in zip(group, found, strict=True):
                if not isinstance(value, AgentError):
                    values[row] = value
                elif not (allow_failure and value.code in CONTRACT_FAULTS):
                    value.message = f"calls[{row}]: {value.message}"
                    raise value
        return values

    def encode(self, signature: str, *args: Any) -> str:
        """The calldata for a function such as "transfer(address,uint256)"."""
        return "0x" + Function(signature).encode(args).hex()

    def web3(self, network: str) -> Web3:
        """A `Web3` whose transactions and signatures are the session's operations."""
        from agent_sdk_evm.provider import open_web3  # Slow to import.

        return open_web3(self._services, evm_chain(self._services, network))

    def _read_network(self, reads: Sequence[Read]) -> list[Any]:
        """A value or an `AgentError` for each read."""
        chain = evm_chain(self._services, reads[0].network)
        values: dict[int, Any] = {}
        calls: dict[int, tuple[str, str]] = {}
        for row, read in enumerate(reads):
            try:
                calls[row] = _target(chain, read.address), self.encode(read.signature, *read.args)
            except AgentError as error:
                values[row] = error
        outputs = chain.node.call_many(list(calls.values()), self._services.address(chain.network))
        for row, output in zip(calls, outputs, strict=True):
            values[row] = output if isinstance(output, AgentError) else _decode(reads[row], output)
        return [values[row] for row in range(len(reads))]


# What a contract, not the caller or the node, is to blame for.
CONTRACT_FAULTS = ("reverted", "no_contract", "bad_output")


def _target(chain: EvmChain, name: str) -> str:
    """A contract's address, which a built-in token's symbol can stand for."""
    if (asset := chain.asset(name)) == chain.native.asset:
        raise InvalidRequestError(
            "The native token is no contract. Read its balance with agent.balance().",
            code="bad_address",
        )
    return asset.address


def _decode(read: Read, output: bytes) -> Any:
    function = Function(read.signature)
    try:
        return _plain(function.decode(output))
    except ValueError:
        what = f"{len(output)} bytes that are no {function.returns}" if output else "nothing"
        return InvalidRequestError(
            f"{function.signature} at {read.address} returned {what}. Check the return types, "
            f"and that this contract is on {read.network}.",
            code="bad_output",
        )


def _plain(value: Any) -> Any:
    """The value as JSON holds it."""
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return "0x" + value.hex() if isinstance(value, bytes) else value


def place_token(
    services: Services, network: str, address: str, symbol: str, decimals: int, name: str = ""
) -> None:
    """Put an ERC-20 token on a simulated network, unless the address has a contract."""
    from agent_sdk_evm.paper.tokens import token_contract

    place_contract(services, network, address, *token_contract(symbol, decimals, name))


def place_contract(
    services: Services,
    network: str,
    address: str,
    code: bytes,
    storage: Mapping[int, int] | None = None,
    *,
    construct: bool = False,
) -> None:
    """Put a contract on a simulated network, unless the address has one.

    With `construct`, `code` is creation code followed by its arguments, and is run first.
    """
    chain = evm_chain(services, network)
    chain.simulated_node().place(_target(chain, address), code, storage or {}, construct=construct)
