"""Orders in the form of the signing vectors: seeded random ones, and our signing of any."""

import random
from decimal import Decimal

from agent_sdk_polymarket.amounts import (
    FeeCurve,
    before_fee,
    market_buy_amounts,
    share_amounts,
    text,
    units,
)
from agent_sdk_polymarket.pricing import Terms
from agent_sdk_polymarket.signing import sign_order

TICKS = ("0.1", "0.01", "0.005", "0.0025", "0.001", "0.0001")
WALLETS = ("eoa", "proxy", "safe", "deposit", "deposit_legacy")


def random_orders(count, seed=6):
    dice, cases = random.Random(seed), []
    for number in range(count):
        tick = TICKS[number % len(TICKS)]
        kind, side = dice.choice(["market", "limit"]), dice.choice(["BUY", "SELL"])
        order_type = dice.choice(["GTC", "GTD"]) if kind == "limit" else "FAK"
        amount = text(10**6 + dice.randrange(10 ** dice.randint(4, 12)))
        token = dice.getrandbits(256) if dice.random() < 0.7 else dice.getrandbits(136) << 112 | 1
        has_fee = (kind, side) == ("market", "BUY") and dice.random() < 0.5
        fee = {"rate": f"0.0{dice.randint(1, 7)}", "exponent": dice.choice("12")}
        cases.append(
            {
                "wallet_kind": dice.choice(WALLETS),
                "token_id": str(token),
                "neg_risk": dice.random() < 0.5,
                "tick_size": tick,
                "kind": kind,
                "side": side,
                "amount": amount,
                "price": text(units(tick) * dice.randrange(1, 10**6 // units(tick))),
                "order_type": order_type,
                "post_only": kind == "limit" and dice.random() < 0.3,
                "expiration": 1_800_000_000 + number if order_type == "GTD" else 0,
                "salt": dice.getrandbits(53),
                "timestamp_ms": 1_799_000_000_000 + dice.getrandbits(30),
                "api_key": "made-up",
                "fee_cap": fee | {"max_spend": amount} if has_fee else None,
            }
        )
    return cases


def sign_case(signer, accounts, case):
    """The order's id and its body."""
    size, price = units(case["amount"]), units(case["price"])
    if cap := case["fee_cap"]:
        fees = FeeCurve(Decimal(cap["rate"]), Decimal(cap["exponent"]))
        size = min(size, before_fee(units(cap["max_spend"]), fees.per_dollar(price)))
    if (case["kind"], case["side"]) == ("market", "BUY"):
        gives, takes = market_buy_amounts(size, price, units(case["tick_size"]))
    else:
        gives, takes = share_amounts(case["side"], size, price)
    names = ("token_id", "side", "order_type", "neg_risk", "expiration", "post_only")
    given = {name: case[name] for name in names}
    # Some vectors are FOK orders, which the plugin signs alike but never asks for.
    terms = Terms.model_construct(price=price, gives=gives, takes=takes, **given)
    account = accounts[case["wallet_kind"]]
    order_id, body = sign_order(signer, account, terms, case["salt"], case["timestamp_ms"])
    return order_id, body | {"owner": case["api_key"]}
