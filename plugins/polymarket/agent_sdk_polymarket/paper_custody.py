"""Simulated funds. pUSD is the paper chain's, and shares are in the plugin's state."""

import json
import threading
from collections import Counter
from collections.abc import Collection, Mapping

from agent_sdk_core import Asset, Services
from agent_sdk_polymarket.accounts import Account
from agent_sdk_polymarket.assets import NETWORK, PAPER_SHARES_KEY, share_id
from agent_sdk_polymarket.books import Listing, Markets
from agent_sdk_polymarket.errors import too_little
from agent_sdk_polymarket.exchange import (
    Claim,
)


class PaperCustody:
    """The `Custody` and `Payouts` of paper and shadow mode."""

    def __init__(self, services: Services, markets: Markets) -> None:
        self._services = services
        self._markets = markets
        self._scope = services.session.uid
        # The exchange holds it too, from checking an order's funds to moving them.
        self.lock = threading.RLock()

    @property
    def account(self) -> Account:
        address = self._services.address(NETWORK)
        return Account("eoa", address, address)

    def balance(self, asset: Asset) -> int:
        if asset.token_id:
            return self._shares().get(asset.token_id, 0)
        return self._services.chain(NETWORK).holdings(self.account.wallet, [asset])[0].amount

    def _shares(self) -> dict[str, int]:
        session = self._services.session
        entry = self._services.state.get(self._scope, PAPER_SHARES_KEY)
        stamp, held = json.loads(entry.value) if entry else (None, {})
        if stamp == session.holdings_stamp:
            return dict(held)
        stakes = session.required_assets if session.holdings is None else session.holdings
        return {id_: s.amount for s in stakes if (id_ := share_id(s.network, s.token, s.token_id))}

    def shares(self) -> dict[str, tuple[int, Listing]]:
        held = self._shares()
        listings = self._markets.listings(held)
        for token_id in held.keys() - listings.keys():
            # Raises, and names the token whose market is gone.
            self._markets.rules(token_id)
        return {each: (held[each], listing) for each, listing in listings.items()}

    def resolved(self, listings: Collection[Listing]) -> set[str]:
        return {each.token_id for each in listings if each.resolved and each.price is not None}

    def claims(self, token_id: str, condition: str) -> tuple[list[Claim], bool]:
        found = [(n, each) for n, each in self.shares().values() if each.condition == condition]
        resolved = self.resolved([each for _, each in found])
        claims = [Claim(e.token_id, n, e.price or 0) for n, e in found if e.token_id in resolved]
        return claims, any(each.neg_risk for _, each in found)

    def move(self, moves: Mapping[Asset, int], once: str) -> None:
        """Change balances together, and once for each `once`. An overdraft raises."""
        services, state = self._services, self._services.state
        chain, marker = services.chain(NETWORK), f"paper/moved/{once}"
        with self.lock, state.transaction():
            if state.get(self._scope, marker):
                return
            held = Counter(self._shares())
            for asset, amount in sorted(moves.items(), key=lambda move: move[1]):
                if asset.token_id is None:
                    chain.credit_paper(self.account.wallet, asset, amount, once=f"{once}/{asset}")
                elif held[asset.token_id] + amount < 0:
                    raise too_little(asset, held[asset.token_id], -amount)
                else:
                    held[asset.token_id] += amount
            shares = json.dumps([services.session.holdings_stamp, +held])
            state.set(self._scope, PAPER_SHARES_KEY, shares.encode())
            state.set(self._scope, marker, b"1")
