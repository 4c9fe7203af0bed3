"""What the chain says of a live account. Where Polymarket's services lag, this is the truth."""

import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import batched
from typing import TYPE_CHECKING, Any, cast

from agent_sdk_core import (
    MAX_UNITS,
    AgentError,
    Asset,
    Call,
    ConfigurationError,
    RpcError,
    ServiceError,
    Services,
    hold_lock,
)
from agent_sdk_evm.abi import Function
from agent_sdk_evm.log_ranges import LogPage, scan_logs
from agent_sdk_polymarket.accounts import Account, accounts_of
from agent_sdk_polymarket.assets import (
    CTF,
    NETWORK,
    POSITION_MANAGER,
    share_asset,
    share_ids,
)
from agent_sdk_polymarket.books import Listing
from agent_sdk_polymarket.contracts import (
    GRANTS,
    Grant,
    WalletCall,
    call,
)
from agent_sdk_polymarket.errors import missing_setup
from agent_sdk_polymarket.live_markets import LiveMarkets

if TYPE_CHECKING:
    from agent_sdk_evm.chain import EvmChain
    from agent_sdk_evm.node import Node

BALANCES = "balanceOfBatch(address[],uint256[])(uint256[])"
BALANCES_PER_CALL = 500


class Polygon:
    """The `Custody` of live mode."""

    def __init__(self, services: Services, markets: LiveMarkets) -> None:
        self._services = services
        self._markets = markets
        self._lock = threading.Lock()
        self._account: Account | None = None
        self._deployed = False
        self._granted: set[Grant] = set()

    @property
    def _node(self) -> Node:
        return cast("EvmChain", self._services.chain(NETWORK)).node

    def receipts(self, tx_hashes: Sequence[str]) -> list[dict[str, Any] | None]:
        """Later reads are of a block that has these transactions."""
        found = self.ask(*(("eth_getTransactionReceipt", [each]) for each in tx_hashes))
        for receipt in filter(None, found):
            self._node.saw(int(receipt["blockNumber"], 16))
        return found

    def ask(self, *calls: Call) -> list[Any]:
        """The calls' results, in one round trip."""
        results = self._node.read(calls) if calls else []
        if error := next((each for each in results if isinstance(each, RpcError)), None):
            is_permanent = error.is_unsupported_method
            remedy = "Use another endpoint in AGENT_SDK_RPC_137" if is_permanent else "Try again"
            raise ServiceError(
                f"The Polygon node answered: {error.message[:200]}. {remedy}.",
                retryable=not is_permanent,
            )
        return results

    def get_log_page(self, filters: Sequence[dict[str, Any]], first: int, last: int) -> LogPage:
        """The matching logs from block `first`, as far towards `last` as one round trip gets."""
        self._node.saw(last)
        return next(scan_logs(self._node, filters, first, last))

    def outputs(self, queries: Iterable[WalletCall]) -> list[bytes | AgentError]:
        """What each call returns, in one round trip, or why it does not."""
        outputs = self._node.call_many(list(queries))
        if b"" in outputs:
            raise ServiceError(
                "The node has no Polymarket contracts. Point AGENT_SDK_RPC_137 at Polygon.",
                code="missing_contract",
            )
        return outputs

    def _returned(self, queries: Iterable[WalletCall]) -> Iterator[bytes]:
        for output in self.outputs(queries):
            if isinstance(output, AgentError):
                raise output
            yield output

    def numbers(self, *queries: WalletCall) -> list[int]:
        return [int.from_bytes(output) for output in self._returned(queries)]

    @property
    def account(self) -> Account:
        with hold_lock(self._lock):
            self._account = self._account or self._choose_account()
            return self._account

    def _choose_account(self) -> Account:
        known = accounts_of(self._services.address(NETWORK))
        choice = self._services.config.get("POLYMARKET_WALLET", "").strip().lower() or "deposit"
        if choice == "deposit":
            current, legacy = known["deposit"], known["deposit_legacy"]
            has_current, has_legacy = self._have_code(current, legacy)
            self._deployed = has_current or has_legacy
            return legacy if has_legacy else current
        if found := known.get(choice) or {a.wallet.lower(): a for a in known.values()}.get(choice):
            return found
        choices = ", ".join(f"{name} ({each.wallet})" for name, each in known.items())
        raise ConfigurationError(
            f"AGENT_SDK_POLYMARKET_WALLET names no wallet that the key {known['eoa'].key} owns. "
            f"Give one of these, by name or address: {choices}.",
            code="foreign_wallet",
        )

    def _have_code(self, *accounts: Account) -> list[bool]:
        codes = self.ask(*(("eth_getCode", [each.wallet, "latest"]) for each in accounts))
        return [code != "0x" for code in codes]

    def is_deployed(self) -> bool:
        account = self.account
        self._deployed = self._deployed or account.kind == "eoa" or self._have_code(account)[0]
        return self._deployed

    def ensure_deployed(self) -> None:
        if not self.is_deployed():
            account = self.account
            raise missing_setup(f"The {account.kind} wallet {account.wallet} does not exist yet")

    def survey(self, asset: Asset) -> tuple[int, dict[Grant, int]]:
        """The wallet's balance of an asset, and the grants for it that may fall short."""
        grants = [each for each in GRANTS if each.token == asset.address]
        [held], short = self._with_grants([self._balance_query(asset)], grants)
        return held, short

    def missing(self, grants: Sequence[Grant] = GRANTS) -> list[Grant]:
        return list(self._with_grants([], grants)[1])

    def _with_grants(
        self, queries: list[WalletCall], grants: Sequence[Grant]
    ) -> tuple[list[int], dict[Grant, int]]:
        doubtful = [each for each in grants if each not in self._granted]
        numbers = self.numbers(*queries, *(each.query(self.account.wallet) for each in doubtful))
        allowed = dict(zip(doubtful, numbers[len(queries) :], strict=True))
        # The exchange rejects a purchase under any allowance but the maximum.
        self._granted |= {
            each for each, n in allowed.items() if n >= (MAX_UNITS if each.is_cash else 1)
        }
        return numbers[: len(queries)], {g: n for g, n in allowed.items() if g not in self._granted}

    def _balance_query(self, asset: Asset) -> WalletCall:
        if asset.token_id is None:
            return call(asset.address, "balanceOf(address)", self.account.wallet)
        return call(
            asset.address, "balanceOf(address,uint256)", self.account.wallet, asset.token_id
        )

    def balance(self, asset: Asset) -> int:
        return self.numbers(self._balance_query(asset))[0]

    def balances(self, token_ids: Collection[str]) -> dict[str, int]:
        parts = [
            (ledger, some)
            for ledger in (CTF, POSITION_MANAGER)
            for some in batched(
                [each for each in token_ids if share_asset(each).address == ledger],
                BALANCES_PER_CALL,
                strict=False,
            )
        ]
        wallet = self.account.wallet
        queries = (call(ledger, BALANCES, [wallet] * len(ids), ids) for ledger, ids in parts)
        held: dict[str, int] = {}
        for (_, ids), output in zip(parts, self._returned(queries), strict=True):
            held.update(zip(ids, Function(BALANCES).decode(output), strict=True))
        return held

    def shares(self) -> dict[str, tuple[int, Listing]]:
        listed = self._markets.held_by(self.account.wallet)
        moved = self._services.operations.moved()
        bought = share_ids(asset for asset, net in moved.items() if net > 0)
        held = {id_: n for id_, n in self.balances(dict.fromkeys([*listed, *bought])).items() if n}
        listed |= self._markets.listings([each for each in held if each not in listed])
        if unlisted := [each for each in held if each not in listed]:
            raise ServiceError(f"Polymarket does not yet list the token {unlisted[0]}. Try again.")
        return {each: (amount, listed[each]) for each, amount in held.items()}
