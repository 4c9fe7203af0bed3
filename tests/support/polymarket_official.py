"""Runs in the official client's environment, as a `Worker` of polymarket_oracle.py."""

import json
import sys
import time
from dataclasses import replace
from decimal import Decimal

from eth_account import Account
from polymarket import RelayerApiKey, SecureClient
from polymarket._internal import environment, wallet
from polymarket._internal.actions.orders import context, limit, market, orders, post, typed_data
from polymarket._internal.actions.orders.market_data import PlatformFeeInfo
from polymarket._internal.actions.orders.types import OrderDraft

CONFIG = environment.PRODUCTION_CONFIG
WALLETS = {
    "eoa": ("EOA", lambda key, _: key),
    "proxy": ("POLY_PROXY", wallet.derive_proxy_wallet_address),
    "safe": ("GNOSIS_SAFE", wallet.derive_safe_wallet_address),
    "deposit": ("DEPOSIT_WALLET", wallet.derive_beacon_deposit_wallet_address),
    "deposit_legacy": ("DEPOSIT_WALLET", wallet.derive_uups_deposit_wallet_address),
}


class Official:
    def sign(self, key, cases):
        """The seconds that building and signing took, and each order's body."""
        account = Account.from_key(key)
        makers = {
            name: (kind, derive(account.address, CONFIG.wallet_derivation))
            for name, (kind, derive) in WALLETS.items()
        }
        started = time.perf_counter()
        bodies = [self._sign(account, *makers[case["wallet_kind"]], case) for case in cases]
        return time.perf_counter() - started, bodies

    def _sign(self, account, kind, maker, case):
        amount, price = Decimal(case["amount"]), Decimal(case["price"])
        terms = {"price": price, "side": case["side"], "tick_size": Decimal(case["tick_size"])}
        if cap := case["fee_cap"]:
            fee = PlatformFeeInfo(rate=Decimal(cap["rate"]), exponent=Decimal(cap["exponent"]))
            amount = market.adjust_buy_amount_for_fees(
                amount=amount, price=price, max_spend=Decimal(cap["max_spend"]), fee=fee
            )
        if case["kind"] == "market":
            offered, requested = market._compute_market_order_amounts(amount=amount, **terms)
        else:
            offered, requested = limit._compute_limit_order_amounts(size=amount, **terms)
        draft = OrderDraft(
            chain_id=137,
            exchange_address=context.resolve_order_exchange_address(
                CONFIG, asset_id=case["token_id"], neg_risk=case["neg_risk"]
            ),
            expiration=case["expiration"],
            funder_address=maker,
            offered_amount=offered,
            order_type=case["order_type"],
            side=case["side"],
            signer=account.address,
            requested_amount=requested,
            asset_id=case["token_id"],
        )
        unsigned = orders.create_unsigned_order(draft, wallet=maker, wallet_type=kind)
        unsigned = replace(unsigned, salt=case["salt"], timestamp=case["timestamp_ms"])
        message = account.sign_typed_data(full_message=typed_data.build_order_typed_data(unsigned))
        signature = typed_data.build_order_signature(
            unsigned, "0x" + bytes(message.signature).hex()
        )
        signed = orders.create_signed_order(unsigned, signature, post_only=case["post_only"])
        return post.build_post_order_request(signed, owner_api_key=case["api_key"])[1]

    def connect(self, key, url, rpc_url, relayer_key):
        """Logs in at a stand-in, deploys the wallet if it must, and returns its address."""
        urls = {f"{name}_url": url for name in ("clob", "gamma", "data", "relayer")}
        config = replace(CONFIG, rpc_url=rpc_url, relayer_poll_frequency_ms=20, **urls)
        self.client = SecureClient.create(
            private_key=key,
            environment=environment.create_environment(name="stand-in", config=config),
            api_key=RelayerApiKey(key=relayer_key, address=Account.from_key(key).address),
        )
        return self.client.wallet

    def relay(self, method, arguments):
        return getattr(self.client, method)(**arguments).wait().transaction_hash

    def order(self, method, arguments, settle=False):
        """The seconds that it took, and the reply, or the text of the refusal."""
        started = time.perf_counter()
        try:
            reply = getattr(self.client, method)(**arguments)
        except Exception as error:
            return 0, str(error)
        hashes = self.client.wait_for_order_fill_settlement(reply) if settle else ()
        return time.perf_counter() - started, reply.model_dump(mode="json") | {"hashes": hashes}

    def listed(self, method, arguments):
        pages = getattr(self.client, method)(**arguments)
        return [item.model_dump(mode="json") for page in pages for item in page.items]


official = Official()
for line in sys.stdin:
    name, *arguments = json.loads(line)
    print(json.dumps(getattr(official, name)(*arguments)), flush=True)
