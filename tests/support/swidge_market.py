"""The market behind the LI.FI and Relay stand-ins: made-up prices, and funds that really move.

On anvil a router contract takes deposits and swaps from its stock. On the Solana test node a
market maker does. A relayer pays a bridge out when its status is first asked for.
"""

import re
import secrets
import threading
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from solders.address_lookup_table_account import AddressLookupTableAccount
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from agent_sdk_evm.abi import Function
from agent_sdk_evm.networks import NATIVE
from agent_sdk_solana.addresses import SYSTEM
from agent_sdk_solana.tokens import BUILT_IN
from tests.support import solana_builders as build
from tests.support.solana_node import wire

DIAMOND = "0x1231DEB6f5749EF6cE6943a275A1D3E7486F4EaE"
DEPOSITORY = "0x4cD00E387622C35bDDB9b4c962C136462338BC31"
ROUTER_CODE = Path(__file__).with_name("swidge_router.hex").read_text("ascii").strip()
PRICES = {"ETH": "3000", "WETH": "3000", "POL": "0.5", "WPOL": "0.5", "SOL": "150", "WSOL": "150"}
RELAYER = "0x" + "7e" * 20


class NoRoute(Exception):
    pass


class TooSmall(NoRoute):
    pass


@dataclass(frozen=True)
class Coin:
    network: str
    address: str
    symbol: str
    decimals: int
    price: Decimal
    # Whether the services tell its price.
    is_listed: bool = True

    @classmethod
    def of(cls, token):
        price = Decimal(PRICES.get(token.symbol.upper(), 1))
        return cls(token.asset.network, token.asset.address, token.symbol, token.decimals, price)

    def value(self, amount):
        return amount * self.price / 10**self.decimals

    def units(self, usd):
        return int(usd / self.price * 10**self.decimals)

    def usd(self, amount):
        return f"{self.value(amount):.4f}" if self.is_listed else None


class Payout(NamedTuple):
    tx: str
    coin: Coin
    amount: int


@dataclass
class Order:
    id: str
    router: str
    source: Coin
    target: Coin
    sender: str
    recipient: str
    amount: int
    fee: int
    native_fee: int
    output: int
    minimum: int
    end: tuple | None = None

    @property
    def is_bridge(self):
        return self.source.network != self.target.network

    @property
    def impact(self):
        return 1 - self.target.value(self.output) / self.source.value(self.amount)

    @cached_property
    def vault(self):
        """Where a deposit on Solana goes."""
        return str(Keypair.from_seed(bytes.fromhex(self.id[2:])).pubkey())


class Market:
    """`fate` ends each bridge that is still open: success, slow, refund, partial or failure."""

    def __init__(self, ledgers):
        self.ledgers = {ledger.network: ledger for ledger in ledgers}
        self._lock = threading.Lock()
        self.reset()

    def reset(self):
        self.orders = {}
        self.fate = "success"

    def coin(self, network, name):
        ledger = self.ledgers.get(network)
        for coin in ledger.coins if ledger else ():
            if name.lower() in (coin.address.lower(), coin.symbol.lower()):
                return coin
        raise NoRoute(f"No pool holds {name}")

    def order(self, router, start, end, amount, fee, slippage, native_fee=0):
        """`start` and `end` are a network, a token and a wallet. Bad input is a ValueError."""
        source, target = self.coin(*start[:2]), self.coin(*end[:2])
        for network, _, wallet in (start, end):
            self.ledgers[network].check_address(wallet)
        if not re.fullmatch("[1-9][0-9]*", amount):
            raise ValueError("The amount must be a string of digits")
        if source.value(amount := int(amount)) < Decimal("0.05"):
            raise TooSmall("The amount is too low to cover the fees")
        output = target.units(source.value(amount - int(amount * fee)))
        order = Order(
            *("0x" + secrets.token_hex(32), router, source, target, start[2], end[2], amount),
            *(int(amount * fee), native_fee, output, int(output * (1 - slippage))),
        )
        self.orders[order.id] = order
        return order

    def deposits(self, order):
        return self.ledgers[order.source.network].deposits(order)

    def paid_orders(self):
        """An order for each deposit that has landed."""
        return [order for order in list(self.orders.values()) for _ in self.deposits(order)]

    def order_paid_by(self, tx):
        return next(
            (o for o in reversed(list(self.orders.values())) if tx in self.deposits(o)), None
        )

    def settle(self, order):
        """The order's fate, and its payout if it has one. Each order pays out once."""
        with self._lock:
            if order.end:
                return order.end
            # Relay fills a swap on Solana as it fills a bridge.
            if not order.is_bridge and (
                order.router == DIAMOND or order.source.network != "solana"
            ):
                return "success", Payout(self.deposits(order)[0], order.target, order.output)
            if self.fate in ("slow", "failure"):
                return self.fate, None
            coin, owner, amount = order.target, order.recipient, order.output
            if self.fate == "refund":
                coin, owner, amount = order.source, order.sender, order.amount - order.fee
            elif self.fate == "partial":
                coin = self.coin(order.target.network, "USDT")
                amount = coin.units(order.target.value(order.output))
            tx = self.ledgers[coin.network].pay(coin, owner, [amount])
            order.end = self.fate, Payout(tx, coin, amount)
            return order.end


class EvmLedger:
    """The routers on one anvil, with a stock of each built-in token."""

    def __init__(self, anvil):
        self.anvil, self.chain_id, self.network = anvil, anvil.chain_id, anvil.network
        self.coins = []
        for router in (DIAMOND, DEPOSITORY):
            anvil.place(ROUTER_CODE, address=router)
        for token in anvil.spec.tokens:
            self.list(Coin.of(token))
        self.native = self.coins[0]
        self.fund(RELAYER, self.native, 10**24)
        anvil.rpc("anvil_impersonateAccount", RELAYER)

    def list(self, coin):
        self.coins.append(coin)
        for router in (DIAMOND, DEPOSITORY):
            self.fund(router, coin, 10 ** (9 + coin.decimals))
        return coin

    def add_token(self, symbol, price=1, **more):
        address = self.anvil.place_token(symbol, 6)
        return self.list(Coin(self.network, address, symbol, 6, Decimal(price), **more))

    def fund(self, owner, coin, amount):
        self.anvil.set_balance(owner, amount, None if coin.address == NATIVE else coin.address)

    def check_address(self, text):
        if not re.fullmatch("0x[0-9a-fA-F]{40}", text):
            raise ValueError(f"Invalid address {text}")

    def call(self, order):
        source, is_native = order.source.address, order.source == self.native
        if order.is_bridge:
            is_evm = order.recipient.startswith("0x")
            to = bytes.fromhex(order.recipient[2:]) if is_evm else bytes(build.key(order.recipient))
            signature = "deposit(bytes32,address,uint256,uint256,bytes32)"
            arguments = source, order.amount, order.native_fee, to.rjust(32, b"\0")
        else:
            signature = "swap(bytes32,address,uint256,address,uint256,uint256,address)"
            arguments = (
                *(source, order.amount, order.target.address),
                *(order.output, order.minimum, order.recipient),
            )
        value = order.native_fee + order.amount * is_native
        return self._call(order.sender, order.router, signature, (order.id, *arguments), value)

    def _call(self, sender, to, signature, arguments, value=0):
        data = "0x" + Function(signature).encode(arguments).hex()
        return {"from": sender, "to": to, "data": data, "value": value, "chainId": self.chain_id}

    def allowance(self, owner, coin, spender):
        data = Function("allowance(address,address)").encode([owner, spender])
        return self.anvil.call(coin.address, f"0x{data.hex()}")

    def approvals(self, order):
        if order.source == self.native:
            return []
        allowed = self.allowance(order.sender, order.source, order.router)
        amounts = [] if allowed >= order.amount else [0] * bool(allowed) + [order.amount]
        signature, token = "approve(address,uint256)", order.source.address
        return [self._call(order.sender, token, signature, [order.router, n]) for n in amounts]

    def deposits(self, order):
        wanted = {"address": order.router, "topics": [None, order.id], "fromBlock": "0x0"}
        return [log["transactionHash"] for log in self.anvil.rpc("eth_getLogs", wanted)]

    def send(self, signature, *arguments, router=DIAMOND):
        call = self._call(RELAYER, router, signature, arguments, "0x0")
        return self.anvil.rpc("eth_sendTransactionSync", call)["transactionHash"]

    def pay(self, coin, owner, amounts):
        return self.send("pay(address,address,uint256[])", coin.address, owner, amounts)


class SolanaLedger:
    """A deposit is a transfer to an address of its order's own."""

    network = "solana"

    def __init__(self, node):
        self.node, self.maker = node, Keypair()
        self.coins = [Coin.of(token) for token in BUILT_IN if token.symbol.upper() != "WSOL"]
        self.native = self.coins[0]
        for coin in self.coins:
            self.fund(self.maker.pubkey(), coin, 10 ** (6 + coin.decimals))
        keys = [coin.address for coin in self.coins[1:]]
        self._table = AddressLookupTableAccount(
            build.key(node.add_lookup_table(keys)), list(map(build.key, keys))
        )

    def fund(self, owner, coin, amount):
        self.node.fund(owner, amount, coin.address)

    def check_address(self, text):
        Pubkey.from_string(text)

    def _transfer(self, coin, source, target, amount, payer=None):
        if coin.address == SYSTEM:
            return [build.pay(source, target, amount)]
        opening = build.open_account(payer or source, target, coin.address)
        return [opening, build.pay_tokens(source, target, coin.address, amount)]

    def deposit(self, order):
        fee = [build.pay(order.sender, self.maker, order.native_fee)] * bool(order.native_fee)
        return fee + self._transfer(order.source, order.sender, order.vault, order.amount)

    def transaction(self, order):
        """LI.FI's form. On one network the maker signs too, and pays in the same transaction."""
        steps, signers = self.deposit(order), []
        if not order.is_bridge:
            payout = order.target, self.maker, order.recipient, order.output
            steps += self._transfer(*payout, payer=order.sender)
            signers = [self.maker]
        message = build.v0(order.sender, steps, [self._table], self.node.latest())
        return wire(build.partly_signed(message, *signers))

    def instructions(self, order):
        """Relay's form."""
        return {
            "instructions": list(map(build.as_json, self.deposit(order))),
            "addressLookupTableAddresses": [str(self._table.key)],
        }

    def deposits(self, order):
        with self.node.lock:
            return [
                signature
                for signature, (transaction, record) in self.node.landed.items()
                if record["meta"]["err"] is None
                and build.key(order.vault) in transaction.message.account_keys
            ]

    def pay(self, coin, owner, amounts):
        steps = [step for n in amounts for step in self._transfer(coin, self.maker, owner, n)]
        return self.node.send(steps, self.maker)
