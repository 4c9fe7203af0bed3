"""Polymarket's contracts on Polygon, and the calls that we make to them."""

from typing import Any, NamedTuple

from agent_sdk_core import MAX_UNITS, Asset, Flow
from agent_sdk_evm.abi import Function
from agent_sdk_polymarket.assets import CTF, NETWORK, POSITION_MANAGER, PUSD, USDCE, is_v2

ONRAMP = "0x93070a847efEf7F70739046A929D47a521F5B8ee"
OFFRAMP = "0x2957922Eb93258b93368531d39fAcCA3B4dC5854"
EXCHANGE = "0xE111180000d2663C0091e4f400237545B87B996B"
NEG_RISK_EXCHANGE = "0xe2222d279d744050d28e00520010520000310F59"
EXCHANGE_V3 = "0xe3333700cA9d93003F00f0F71f8515005F6c00Aa"
ADAPTER = "0xAdA100Db00Ca00073811820692005400218FcE1f"
NEG_RISK_ADAPTER = "0xadA2005600Dec949baf300f4C6120000bDB6eAab"
# Never called, but the exchange still refuses neg-risk orders unless it is approved.
RETIRED_ADAPTER = "0xd91E80cF2E7be2e162c6513ceD06f1dD0dA35296"
ROUTER = "0x12121212006e4CD160D18e3f00711DA5c3372600"
# What the ids of neg-risk shares derive from, as the others do from USDC.e.
WRAPPED_COLLATERAL = "0x3A3BD7bb9528E159577F7C2e685CC81A765002E2"

ZERO_WORD = bytes(32)


class WalletCall(NamedTuple):
    """A call to a contract, with its data in hex."""

    target: str
    data: str


def call(target: str, signature: str, *arguments: Any) -> WalletCall:
    return WalletCall(target, "0x" + Function(signature).encode(arguments).hex())


def approve(token: str, spender: str, amount: int) -> WalletCall:
    return call(token, "approve(address,uint256)", spender, amount)


class Grant(NamedTuple):
    """A standing approval: of pUSD, or of every share on a ledger."""

    token: str
    spender: str

    @property
    def is_cash(self) -> bool:
        return self.token == PUSD.address

    def query(self, wallet: str) -> WalletCall:
        name = "allowance" if self.is_cash else "isApprovedForAll"
        return call(self.token, f"{name}(address,address)", wallet, self.spender)

    def giving(self) -> WalletCall:
        if self.is_cash:
            return approve(self.token, self.spender, MAX_UNITS)
        return call(self.token, "setApprovalForAll(address,bool)", self.spender, True)

    @property
    def flow(self) -> Flow:
        return Flow(Asset(NETWORK, self.token), 0, self.spender, "authority", trusted=True)


TRADERS = (EXCHANGE, NEG_RISK_EXCHANGE, RETIRED_ADAPTER)
GRANTS = (
    *(Grant(PUSD.address, spender) for spender in (*TRADERS, EXCHANGE_V3)),
    *(Grant(CTF, spender) for spender in (*TRADERS, ADAPTER, NEG_RISK_ADAPTER)),
    *(Grant(POSITION_MANAGER, spender) for spender in (EXCHANGE_V3, ROUTER)),
)


def exchange_for(token_id: str, neg_risk: bool) -> str:
    return EXCHANGE_V3 if is_v2(token_id) else NEG_RISK_EXCHANGE if neg_risk else EXCHANGE


def redeemer_for(token_id: str, neg_risk: bool) -> str:
    return ROUTER if is_v2(token_id) else NEG_RISK_ADAPTER if neg_risk else ADAPTER


def grants_to_trade(given: Asset, exchange: str) -> list[Grant]:
    spenders = (exchange, RETIRED_ADAPTER) if exchange == NEG_RISK_EXCHANGE else (exchange,)
    return [Grant(given.address, spender) for spender in spenders]


def wrap(wallet: str, amount: int) -> WalletCall:
    return call(ONRAMP, "wrap(address,address,uint256)", USDCE.address, wallet, amount)


def unwrap(recipient: str, amount: int) -> WalletCall:
    return call(OFFRAMP, "unwrap(address,address,uint256)", USDCE.address, recipient, amount)


def redeem(token_id: str, condition: str, neg_risk: bool, amount: int) -> WalletCall:
    """The adapters take both of a market's outcomes whole. Only the V2 router reads `amount`."""
    target = redeemer_for(token_id, neg_risk)
    if target == ROUTER:
        word = int(token_id).to_bytes(32)
        return call(target, "redeem(bytes31,uint256,uint256)", word[:31], word[31], amount)
    signature = "redeemPositions(address,bytes32,bytes32,uint256[])"
    return call(target, signature, PUSD.address, ZERO_WORD, condition, [1, 2])
