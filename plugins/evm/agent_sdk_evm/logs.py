"""Transfers and approvals in event logs. Any contract can emit any log: bad ones are skipped."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from agent_sdk_core import MAX_UNITS, Asset, Flow
from agent_sdk_evm.addresses import NATIVE, NATIVE_ALIAS
from agent_sdk_evm.calldata import WORD, address_in, array_at, topic, word_at
from agent_sdk_evm.networks import POLYGON_NATIVE_CONTRACT, Network
from agent_sdk_evm.transactions import from_hex

_TRANSFER = topic("Transfer(address,address,uint256)")
_SINGLE = topic("TransferSingle(address,address,address,uint256,uint256)")
_BATCH = topic("TransferBatch(address,address,address,uint256[],uint256[])")
_WRAP = topic("Deposit(address,uint256)")
_UNWRAP = topic("Withdrawal(address,uint256)")
_POLYGON_NATIVE = topic(
    "LogTransfer(address,address,address,uint256,uint256,uint256,uint256,uint256)"
)
_APPROVAL = topic("Approval(address,address,uint256)")
_APPROVAL_FOR_ALL = topic("ApprovalForAll(address,address,bool)")
_PERMIT2_APPROVAL = topic("Approval(address,address,address,uint160,uint48)")

_EIP_7708 = "0x" + "f" * 39 + "e"
# Each logs every move of the native token. The first is `eth_simulateV1`'s.
_NATIVE_LOGGERS = (NATIVE_ALIAS, _EIP_7708, POLYGON_NATIVE_CONTRACT)
_NOBODY = NATIVE


class Move(NamedTuple):
    asset: Asset
    standard: str
    sender: str
    recipient: str
    amount: int


class _Log(NamedTuple):
    address: str
    topics: list[str]
    data: bytes


def _read[T](logs: Sequence[Any], decode: Callable[[_Log], Iterator[T]]) -> list[T]:
    found: list[T] = []
    for log in logs:
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            words = [f"0x{int(each, 16):064x}" for each in log["topics"]]
            found += [*decode(_Log(log["address"].lower(), words, from_hex(log["data"])))]
    return found


def _loggers(logs: Sequence[Any]) -> set[str]:
    return set(_read(logs, lambda log: iter([log.address])))


def logs_native(logs: Sequence[Any]) -> str | None:
    """The address that logs the native token's moves here, if one does."""
    seen = _loggers(logs)
    return next((address for address in _NATIVE_LOGGERS if address in seen), None)


def has_contract_logs(logs: Sequence[Any]) -> bool:
    """Whether any log is not the chain's own, such as Polygon's of the fee."""
    return not _loggers(logs).issubset(_NATIVE_LOGGERS)


def moves_in(logs: Sequence[Any], spec: Network, owner: str) -> list[Move]:
    """What the logs show moving to or from `owner`, in their order."""
    native_logger, wrapper = logs_native(logs), (spec.wrapper or "").lower()

    def transfers(log: _Log) -> Iterator[Move]:
        if log.address in _NATIVE_LOGGERS:
            if log.address == native_logger and log.topics[:1] in ([_TRANSFER], [_POLYGON_NATIVE]):
                sender, recipient = map(address_in, log.topics[-2:])
                yield Move(spec.native.asset, "native", sender, recipient, word_at(log.data, 0))
        elif log.address != NATIVE:
            yield from _token_moves(log, spec.name)

    def wraps(log: _Log) -> Iterator[Move]:
        if log.address == wrapper and log.topics[0:1] in ([_WRAP], [_UNWRAP]):
            [holder] = map(address_in, log.topics[1:])
            parties = (_NOBODY, holder) if log.topics[0] == _WRAP else (holder, _NOBODY)
            asset = Asset(spec.name, address_in(wrapper))
            yield Move(asset, "ERC20", *parties, word_at(log.data, 0))

    def system_transfers(log: _Log) -> Iterator[Move]:
        if log.address == POLYGON_NATIVE_CONTRACT and log.topics[:1] == [_TRANSFER]:
            yield from transfers(log)

    moves = _read(logs, transfers)
    for move in _read(logs, system_transfers):
        _remove_system_contract_duplicates(moves, move)
    # Some wrappers log a mint or a burn as well.
    logged = set(moves)
    moves += [move for move in _read(logs, wraps) if move not in logged]
    return [move for move in moves if move.amount and owner in (move.sender, move.recipient)]


def _remove_system_contract_duplicates(moves: list[Move], transfer: Move) -> None:
    """Keep one move for an ERC-20 `transfer` of POL through Polygon's system contract.

    Besides its `Transfer`, the contract emits an equal `LogTransfer`, and the chain emits one for
    the value that enters the contract and one for the value that leaves it.
    """
    entering = transfer._replace(recipient=POLYGON_NATIVE_CONTRACT)
    leaving = transfer._replace(sender=POLYGON_NATIVE_CONTRACT)
    for duplicate in (entering, leaving, *[transfer] * (moves.count(transfer) > 1)):
        with suppress(ValueError):
            moves.remove(duplicate)


def _token_moves(log: _Log, network: str) -> Iterator[Move]:
    def move(standard: str, parties: list[str], number: int | None, amount: int) -> Move:
        asset = Asset(network, address_in(log.address), None if number is None else str(number))
        return Move(asset, standard, address_in(parties[0]), address_in(parties[1]), amount)

    shape = log.topics[:1], len(log.topics)
    if shape == ([_TRANSFER], 3):
        yield move("ERC20", log.topics[1:], None, word_at(log.data, 0))
    elif shape == ([_TRANSFER], 4):
        yield move("ERC721", log.topics[1:], int(log.topics[3], 16), 1)
    elif shape == ([_SINGLE], 4):
        yield move("ERC1155", log.topics[2:], word_at(log.data, 0), word_at(log.data, WORD))
    elif shape == ([_BATCH], 4):
        for number, amount in zip(array_at(log.data, 0), array_at(log.data, WORD), strict=True):
            yield move("ERC1155", log.topics[2:], number, amount)


def grants_in(logs: Sequence[Any], network: str, owner: str, called: str) -> list[Flow]:
    """The approvals that `owner` gives by calling the contract `called`."""

    def grants(log: _Log) -> Iterator[Flow]:
        # Elsewhere a token logs what is left of an older allowance, as a spender draws on it.
        # An account with code (EIP-7702) that calls itself can approve anything.
        if called not in (address_in(log.address), owner) or len(log.topics) < 3:
            return
        holder, party = map(address_in, log.topics[1:3])
        if holder != owner or party in (owner, _NOBODY):
            return
        asset, shape = Asset(network, address_in(log.address)), (log.topics[0], len(log.topics))
        if shape == (_APPROVAL, 3):
            yield Flow(asset, word_at(log.data, 0), party, "approval")
        elif shape == (_APPROVAL, 4):
            item = Asset(network, asset.address, str(int(log.topics[3], 16)))
            yield Flow(item, 1, party, "approval")
        elif shape == (_APPROVAL_FOR_ALL, 3) and word_at(log.data, 0):
            yield Flow(asset, MAX_UNITS, party, "authority")
        elif shape == (_PERMIT2_APPROVAL, 4):
            spender = address_in(log.topics[3])
            yield Flow(Asset(network, party), word_at(log.data, 0), spender, "approval")

    return [flow for flow in _read(logs, grants) if flow.amount]
