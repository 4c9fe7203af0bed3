"""Our signatures and amounts against the outside vectors, and against the official client."""

from decimal import Decimal

import pytest

from agent_sdk_evm.crypto import KeySigner
from agent_sdk_polymarket import contracts
from agent_sdk_polymarket.accounts import accounts_of
from agent_sdk_polymarket.amounts import FeeCurve, units
from agent_sdk_polymarket.signing import Credentials, compact, login_headers, sign_batch
from tests.support.polymarket_oracle import official_client
from tests.support.polymarket_orders import TICKS, random_orders, sign_case


@pytest.fixture
def vectors(recording):
    found = recording("signing_vectors.json")
    assert sum(len(rows) for rows in found.values() if isinstance(rows, list)) == 40
    return lambda name: [(each["input"], each["output"]) for each in found[name]]


def signer_of(given):
    return KeySigner(bytes.fromhex(given["private_key"][2:]))


def test_order_vectors(vectors):
    for given, expected in vectors("orders"):
        signer, digests = signer_of(given), []
        sign, signer.sign = signer.sign, lambda digest: digests.append(digest) or sign(digest)  # noqa: B023
        order_id, body = sign_case(signer, accounts_of(signer.address), given)
        assert compact(body) == compact(expected["post_body"])
        assert order_id == expected["order_hash"]
        assert ["0x" + each.hex() for each in digests] == [expected["signed_digest"]]
        assert contracts.exchange_for(given["token_id"], given["neg_risk"]) == expected["exchange"]


def test_login_vectors(vectors):
    for given, expected in vectors("l1_headers"):
        headers = login_headers(signer_of(given), given["timestamp"], given["nonce"])
        assert headers == expected["headers"]


def test_hmac_vectors(vectors):
    for given, expected in vectors("l2_headers"):
        credentials = Credentials(given["api_key"], given["secret"], given["passphrase"])
        request = given["timestamp"], given["method"], given["path"], given["body"] or ""
        if given["scheme"] == "builder":
            headers = credentials.headers("POLY_BUILDER", *request)
        else:
            headers = credentials.headers("POLY", *request) | {"POLY_ADDRESS": given["address"]}
        assert headers == expected["headers"]


def test_wallet_vectors(vectors):
    for given, expected in vectors("wallets"):
        found = accounts_of(signer_of(given).address)
        assert {name: each.wallet for name, each in found.items()} == expected


def test_relayer_batch_vectors(vectors):
    def call(action):
        match action["action"]:
            case "approve" | "set_approval_for_all":
                spender = action.get("spender") or action["operator"]
                return contracts.Grant(action["token"], spender).giving()
            case "redeem_ctf":
                return contracts.redeem(str(2**50), action["condition_id"], action["neg_risk"], 0)
        return contracts.redeem(action["token_id"], "", False, int(action["amount"]))

    for given, expected in vectors("relayer_batches"):
        signer = signer_of(given)
        account, calls = accounts_of(signer.address)[given["wallet_kind"]], given["actions"]
        _, body = sign_batch(
            signer, account, [*map(call, calls)], int(given["nonce"]), int(given["deadline"])
        )
        assert compact(body) == compact(expected["submit_body"])


def test_the_fee_formula_gives_every_recorded_fee(recording):
    fills = recording("lgpl/fills_with_fees.json")
    assert len(fills) == 21
    for fill in fills:
        shares = fill["taker_amount_filled" if fill["side"] == "BUY" else "maker_amount_filled"]
        fee = FeeCurve(Decimal(fill["fee_rate"])).fee(int(shares), units(fill["price"]))
        assert fee == int(fill["fee"])


@pytest.mark.server
def test_2000_random_orders_equal_the_official_clients(child_environment):
    key, cases = bytes(range(1, 33)), random_orders(2000)
    assert {case["tick_size"] for case in cases} == set(TICKS)
    with official_client(child_environment()) as official:
        _, theirs = official.ask("sign", key.hex(), cases)
    signer = KeySigner(key)
    accounts = accounts_of(signer.address)
    for case, expected in zip(cases, theirs, strict=True):
        assert compact(sign_case(signer, accounts, case)[1]) == compact(expected), case
