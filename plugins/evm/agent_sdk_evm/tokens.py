"""What tokens are called, and how much of them an address holds."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

from agent_sdk_core import (
    MAX_UNITS,
    MULTIPLIER_CACHE_SECONDS,
    AgentError,
    Asset,
    Holding,
    InvalidRequestError,
    Services,
    Token,
    format_units,
    printable,
)
from agent_sdk_evm.addresses import NATIVE, NATIVE_ALIAS, parse_address
from agent_sdk_evm.calldata import BALANCE_OF, WORD, encode, selector, text_in, word_at
from agent_sdk_evm.networks import Network
from agent_sdk_evm.node import Batch, Node, Query
from agent_sdk_evm.replies import quantity, returned

MAX_NAME_CHARACTERS = 64
# ERC-8056's display multiplier, a fixed-point number with 18 decimals, and a function that no token
# has. If both return the same, that is the contract's fallback function and not a multiplier.
MULTIPLIER_CALLS = (selector("uiMultiplier()"), selector("undefinedFunction()"))
_IS_ERC1155 = selector("supportsInterface(bytes4)") + "d9b67a26".ljust(64, "0")


class _Contract(NamedTuple):
    """`decimals` is None for one that is not an ERC-20."""

    symbol: str
    name: str
    decimals: int | None
    is_erc1155: bool
    # An entry that was stored without this field may have one.
    has_multiplier: bool = True


class Tokens:
    """One network's tokens: the built-in ones, and those that it has been asked about."""

    def __init__(self, services: Services, spec: Network, node: Node) -> None:
        self._services = services
        self._spec = spec
        self._node = node
        self._ledger = services.session.ledger
        self.built_in = {token.asset.address: token for token in spec.tokens}
        self._symbols = {token.symbol.lower(): token for token in spec.tokens}
        self._contracts: dict[str, _Contract] = {}
        # By address: the display multiplier, and the monotonic time at which it expires.
        self._multipliers: dict[str, tuple[Decimal, float]] = {}

    def asset(self, name: str | None) -> Asset:
        text = NATIVE if name is None else name.strip().lower()
        if text in (NATIVE, NATIVE_ALIAS, self._spec.native_contract):
            return self._spec.native.asset
        if text in self._symbols:
            return self._symbols[text].asset
        if text.startswith("0x") or len(text) > 20:
            return Asset(self._spec.name, parse_address(name, "The token"))
        symbols = [token.symbol for token in self._spec.tokens]
        raise InvalidRequestError(
            f"{self._spec.name} has no built-in token {name!r}. "
            f"Built in: {', '.join(symbols)}. Give any other token by its address.",
            code="unknown_token",
        )

    def ask(self, batch: Batch, address: str, *, refresh: bool = False) -> Callable[[], None]:
        """Add what is missing about a contract to a batch. Call the result once it has run.

        Pass `refresh` for a batch that is sent anyway, to update the display multiplier with it.
        """
        if address in self.built_in:
            return lambda: None
        if contract := self._recall(address):
            if not self._is_multiplier_due(address, contract, refresh=refresh):
                return lambda: None
            probes = [batch.call(address, data) for data in MULTIPLIER_CALLS]
            return lambda: self._update_multiplier(address, contract, probes)
        functions = (selector("symbol()"), selector("name()"), selector("decimals()"), _IS_ERC1155)
        queries = [batch.call(address, data) for data in functions]
        probes = [batch.call(address, data) for data in MULTIPLIER_CALLS]
        return lambda: self._learn(address, queries, probes)

    def _is_multiplier_due(self, address: str, contract: _Contract, *, refresh: bool) -> bool:
        if contract.decimals is None:
            return False
        cached = self._multipliers.get(address)
        is_expired = cached is None or self._services.clock.monotonic() >= cached[1]
        # A contract without a multiplier can gain one in an upgrade.
        return (refresh or is_expired) if contract.has_multiplier else (refresh and is_expired)

    def _update_multiplier(
        self, address: str, contract: _Contract, probes: Sequence[Query]
    ) -> None:
        data, fallback_data = (returned(probe.answer) for probe in probes)
        is_multiplier = (
            len(data) == WORD and data != fallback_data and contract.decimals is not None
        )
        fixed_point = word_at(data, 0) if is_multiplier else 0
        multiplier = Decimal(format_units(fixed_point, 18) if fixed_point else 1)
        expires_at = self._services.clock.monotonic() + MULTIPLIER_CACHE_SECONDS
        self._multipliers[address] = multiplier, expires_at
        contract = contract._replace(has_multiplier=bool(fixed_point))
        if contract == self._contracts.get(address):
            return
        self._contracts[address] = contract
        if key := self._key(address):
            # This only spares a later job a request.
            with suppress(AgentError):
                self._services.state.set(self._ledger, key, json.dumps(contract).encode())

    def _learn(self, address: str, queries: Sequence[Query], probes: Sequence[Query]) -> None:
        if address in self._contracts:
            return
        symbol, name, decimals, is_erc1155 = (returned(query.answer) for query in queries)
        if not (symbol or name or decimals or is_erc1155):
            # A token may yet be deployed there.
            return
        places = number_in(decimals)
        contract = _Contract(
            printable(text_in(symbol, MAX_NAME_CHARACTERS)),
            printable(text_in(name, MAX_NAME_CHARACTERS)),
            places if places is not None and places < 256 else None,
            number_in(is_erc1155) == 1,
        )
        self._update_multiplier(address, contract, probes)

    def _recall(self, address: str) -> _Contract | None:
        key = None if address in self._contracts else self._key(address)
        if key and (entry := self._services.state.get(self._ledger, key)):
            self._contracts[address] = _Contract(*json.loads(entry.value))
        return self._contracts.get(address)

    def _key(self, address: str) -> str | None:
        """A development node's tokens are not stored: its next run reuses their addresses."""
        return f"token/{self._spec.name}/{address}" if self._node.instance == "" else None

    def is_erc20(self, address: str) -> bool:
        """Whether it is already known to be one."""
        contract = self._recall(address)
        return address in self.built_in or (contract is not None and contract.decimals is not None)

    def known(self, asset: Asset, standard: str | None = None) -> Token:
        """Describe an asset by what is known. With no `decimals`, a base unit is a whole one."""
        if asset.token_id is None and asset.address in self.built_in:
            return self.built_in[asset.address]
        contract = self._recall(asset.address) or _Contract("", "", None, is_erc1155=False)
        symbol, name, decimals, is_erc1155, _ = contract
        if asset.token_id is None:
            multiplier, _ = self._multipliers.get(asset.address, (Decimal(1), 0))
            return Token(asset, symbol, decimals or 0, "ERC20", name, multiplier)
        return Token(asset, symbol, 0, standard or ("ERC1155" if is_erc1155 else "ERC721"), name)

    def token(self, asset: Asset, *, refresh: bool = False) -> Token:
        batch = Batch(self._node)
        learn = self.ask(batch, asset.address, refresh=refresh)
        batch.run(pinned=True)
        learn()
        if asset.token_id is None and not self.is_erc20(asset.address):
            raise self.not_a_token(asset.address)
        return self.known(asset)

    def not_a_token(self, address: str) -> AgentError:
        remedy = "Check the address and the network."
        if self._services.session.mode != "live":
            remedy += (
                " Paper has only the built-in tokens and those of paper.toml; for the real "
                f"chain's, use --mode shadow --fork {self._spec.name}."
            )
        return InvalidRequestError(
            f"{address} does not answer as an ERC-20 token on {self._spec.name}. {remedy}",
            code="not_a_token",
            asset=str(Asset(self._spec.name, address)),
        )

    def holdings(self, owner: str, assets: Sequence[Asset]) -> list[Holding]:
        batch = Batch(self._node)
        readers = [self._ask_holding(batch, owner, asset) for asset in assets]
        batch.run(pinned=True)
        return [read() for read in readers]

    def _ask_holding(self, batch: Batch, owner: str, asset: Asset) -> Callable[[], Holding]:
        address = asset.address
        if address == NATIVE:
            coins = batch.ask("eth_getBalance", owner, "latest")
            return lambda: Holding(self._spec.native, quantity(coins.answer))
        learn = self.ask(batch, address, refresh=True)
        if asset.token_id is None:
            balance, holder = batch.call(address, encode(BALANCE_OF, owner)), None
        else:
            number = _token_number(asset.token_id)
            balance = batch.call(
                address, encode(selector("balanceOf(address,uint256)"), owner, number)
            )
            holder = batch.call(address, encode(selector("ownerOf(uint256)"), number))

        def read() -> Holding:
            learn()
            amount = number_in(returned(balance.answer))
            if amount is None and holder:
                amount = int(number_in(returned(holder.answer)) == int(owner, 16))
            # A development node may lack a built-in token, and then nobody holds any.
            if amount is None and address not in self.built_in:
                raise self.not_a_token(address)
            return Holding(self.known(asset), amount or 0)

        return read


def number_in(data: bytes) -> int | None:
    return word_at(data, 0) if len(data) >= WORD else None


def _token_number(token_id: str) -> int:
    if not (token_id.isascii() and token_id.isdecimal() and int(token_id[:80]) <= MAX_UNITS):
        raise InvalidRequestError(f"The token id {token_id[:80]!r} must be a whole number.")
    return int(token_id)
