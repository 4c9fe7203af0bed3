"""`sign_and_send`: transactions and instructions that someone else built."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from solders.address_lookup_table_account import AddressLookupTableAccount
from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.hash import Hash
from solders.keypair import Keypair
from solders.message import Message, MessageV1, TransactionConfig
from solders.system_program import advance_nonce_account

from agent_sdk_core import InvalidRequestError
from agent_sdk_solana import calls
from agent_sdk_solana.addresses import COMPUTE_BUDGET, MEMO, TOKEN
from agent_sdk_solana.messages import with_blockhash
from tests.support.solana_builders import (
    LAMPORTS,
    as_json,
    code,
    instruction,
    key,
    partly_signed,
    pay,
    sending,
    v0,
)
from tests.support.solana_node import USDC, new_address, wire

V1_CONFIG = TransactionConfig(700, 200_000, 2**20)
VERSIONS = {
    "legacy": lambda payer, steps: Message(steps, key(payer)),
    "v0": v0,
    "v1": lambda payer, steps: MessageV1.try_compile(key(payer), steps, Hash.default(), V1_CONFIG),
}


def asking(**request):
    return {"network": "solana", "request": request}


def memo(size):
    return instruction(MEMO, b"m" * size)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("mode", ["paper", "live"])
def test_each_version_gets_a_fresh_blockhash_and_lands(on_paper, live, mode, version):
    agent, to = on_paper() if mode == "paper" else live(), new_address()
    me = agent.sessionWalletAddress
    sent = agent.sign_and_send(sending(VERSIONS[version](me, [pay(me, to, LAMPORTS)]))).unwrap()
    [change] = agent.transactions().unwrap()
    assert (change.to, change.amount, change.transactionHash) == (to, "1", sent.tx_hash)
    fee = 5_700 if version == "v1" else 5_000
    assert int(agent.balance("solana").unwrap().amount) == 9 * LAMPORTS - fee


def test_text_as_people_paste_it(live, node, wallet):
    agent, to = live(), new_address()
    transaction = partly_signed(v0(wallet, [pay(wallet, to, 10**7)]))
    text, digits = wire(transaction), bytes(transaction).hex()
    for request in [
        {"base64_transaction": f" {text[:76]}\r\n{text[76:]}\n"},
        {"base64Transaction": text},
        {"hexTransaction": f"0X{digits.upper()}\n"},
    ]:
        agent.sign_and_send(asking(**request)).unwrap()
    assert node.balance(to) == 3 * 10**7


def test_a_large_v1_transaction(live, node, wallet):
    to = new_address()
    message = VERSIONS["v1"](wallet, [pay(wallet, to, LAMPORTS), memo(700), memo(701)])
    live().sign_and_send(sending(message)).unwrap()
    assert len(bytes(node.received[0])) > 1232
    assert node.balance(to) == LAMPORTS


def test_lookup_tables_are_resolved_for_review_and_history(live, node, wallet):
    first, second = new_address(), new_address()
    keys = [key(each) for each in (new_address(), second, first)]
    table = AddressLookupTableAccount(key(node.add_lookup_table(keys)), keys)
    message = v0(wallet, [pay(wallet, first, 2 * LAMPORTS), pay(wallet, second, LAMPORTS)], [table])
    assert key(first) not in message.account_keys
    assert code(live(allow=[first]).sign_and_send(sending(message))) == "address_not_allowed"
    agent = live(allow=[first, second])
    agent.sign_and_send(sending(message)).unwrap()
    assert {(c.to, c.amount) for c in agent.transactions().unwrap()} == {
        (first, "2"),
        (second, "1"),
    }
    missing = AddressLookupTableAccount(key(new_address()), keys)
    unknown = v0(wallet, [pay(wallet, first, 1)], [missing])
    assert code(agent.sign_and_send(sending(unknown))) == "bad_lookup_table"


@pytest.mark.parametrize("mode", ["paper", "live"])
def test_equal_transactions_from_threads_all_land(on_paper, live, mode):
    agent, to = on_paper() if mode == "paper" else live(), new_address()
    me = agent.sessionWalletAddress
    with ThreadPoolExecutor(4) as pool:
        sent = list(pool.map(agent.sign_and_send, [sending(v0(me, [pay(me, to, LAMPORTS)]))] * 4))
    assert len({each.unwrap().tx_hash for each in sent}) == 4
    assert int(agent.balance("solana").unwrap().amount) == 6 * LAMPORTS - 4 * 5_000


def test_blockhash_and_fees_are_no_part_of_a_payments_identity(live, node, wallet):
    agent, to = live(), new_address()

    def send(amount, *budget):
        message = v0(wallet, [*budget, pay(wallet, to, amount)], blockhash=Hash.new_unique())
        return agent.sign_and_send(sending(message), idempotency_key="invoice")

    assert not send(LAMPORTS).unwrap().replayed
    assert send(LAMPORTS, set_compute_unit_price(9)).unwrap().replayed
    assert code(send(LAMPORTS + 1)) == "key_conflict"
    assert node.balance(to) == LAMPORTS


@pytest.mark.parametrize("version", VERSIONS)
def test_a_partly_signed_transaction_keeps_its_other_signature(live, node, wallet, version):
    sponsor, to, agent = node.new_wallet(), new_address(), live()
    built = VERSIONS[version](sponsor, [pay(wallet, to, LAMPORTS)])
    message = with_blockhash(built, node.latest())
    sent = agent.sign_and_send(sending(message, sponsor)).unwrap()
    assert sent.tx_hash == str(partly_signed(message, sponsor).signatures[0])
    assert (node.balance(wallet.pubkey()), node.balance(to)) == (9 * LAMPORTS, LAMPORTS)
    assert code(agent.sign_and_send(sending(message, sponsor))) == "already_sent"
    assert len(agent.job.runtime.road.history()) == 1


def test_a_partly_signed_transaction_in_flight_is_not_counted_twice(live, node, wallet):
    sponsor, agent, node.dropping = node.new_wallet(), live(), True
    message = v0(sponsor, [pay(wallet, new_address(), LAMPORTS)], blockhash=node.latest())
    agent.sign_and_send(sending(message, sponsor), wait=False).unwrap()
    assert code(agent.sign_and_send(sending(message, sponsor), wait=False)) == "already_sent"


def test_a_partly_signed_transaction_that_is_too_old(live, node, wallet):
    sponsor = node.new_wallet()
    message = v0(sponsor, [pay(wallet, new_address(), LAMPORTS)], blockhash=node.latest())
    node.advance(151)
    assert code(live().sign_and_send(sending(message, sponsor))) == "blockhash_expired"
    assert not node.received


def test_instructions_are_compiled_with_a_budget_if_it_fits(live, node, wallet):
    agent, to = live(), new_address()
    table = node.add_lookup_table([to])

    def send(*more):
        steps = [as_json(each) for each in (pay(wallet, to, 10**7), *more)]
        sent = agent.sign_and_send(asking(instructions=steps, lookup_tables=[table]))
        return sent, node.received[-1].message

    _, message = send()
    assert key(COMPUTE_BUDGET) in message.account_keys
    assert key(to) not in message.account_keys
    _, message = send(memo(960))
    assert key(COMPUTE_BUDGET) not in message.account_keys
    _, message = send(set_compute_unit_limit(50_000))
    assert len(message.instructions) == 2
    assert code(send(memo(1100))[0]) == "transaction_too_large"
    assert node.balance(to) == 3 * 10**7


def test_bad_input_is_refused_with_its_cause_before_any_request(live, node, wallet):
    agent, other, to = live(), Keypair(), new_address()
    payment = pay(wallet, to, LAMPORTS)
    digits = bytes(partly_signed(v0(wallet, [payment]))).hex()
    nonce = advance_nonce_account({"nonce_pubkey": key(to), "authorized_pubkey": key(wallet)})
    forged = partly_signed(v0(other, [payment]))
    forged.signatures = [other.sign_message(b"something else"), forged.signatures[1]]
    node.requests = 0
    for request, expected in [
        (asking(hex_transaction="010001030a0b..."), "bad_transaction"),
        (asking(hex_transaction="010001030a0b"), "bad_transaction"),
        (asking(hex_transaction=""), "bad_transaction"),
        (asking(hex_transaction=digits[:-20]), "bad_transaction"),
        (asking(hex_transaction=digits + "00"), "bad_transaction"),
        (asking(base64_transaction="not base64!"), "bad_transaction"),
        (asking(hex_transaction="00" * 10**6), "transaction_too_large"),
        (sending(v0(wallet, [memo(1200)])), "transaction_too_large"),
        (sending(VERSIONS["v1"](wallet, [memo(4000)])), "transaction_too_large"),
        (sending(v0(other, [pay(other, wallet, 1)]), other), "not_our_transaction"),
        (sending(v0(other, [payment])), "missing_signature"),
        (asking(base64_transaction=wire(forged)), "missing_signature"),
        (asking(instructions=[as_json(pay(other, to, 1))]), "missing_signature"),
        (sending(v0(wallet, [nonce, payment])), "durable_nonce"),
        (sending(VERSIONS["v1"](wallet, [nonce, payment])), "durable_nonce"),
        (asking(instructions=[as_json(nonce)]), "durable_nonce"),
        (asking(), "invalid_request"),
        (asking(hex_transaction=digits, base64_transaction="AA=="), "invalid_request"),
        (asking(to_address="0x" + "11" * 20), "invalid_request"),
    ]:
        refused = agent.sign_and_send(request)
        assert (code(refused), refused.error) == (expected, "Invalid request"), request
    assert node.requests == 0


def test_what_fails_in_simulation_is_never_signed(live, node, wallet):
    agent, to = live(), new_address()
    greedy = [set_compute_unit_limit(10**6), set_compute_unit_price(10**8)]
    for steps, expected in [
        ([pay(wallet, to, 11 * LAMPORTS)], "insufficient_funds"),
        ([pay(wallet, to, 1)], "below_rent_minimum"),
        ([instruction(TOKEN, b"\xff\xff", write=[USDC])], "reverted"),
        ([*greedy, pay(wallet, to, LAMPORTS)], "fee_over_ceiling"),
    ]:
        assert code(agent.sign_and_send(sending(v0(wallet, steps)))) == expected
    assert not node.received


WALLET = Keypair.from_seed(bytes(32))
SAMPLES = [
    bytes(partly_signed(build(WALLET, [pay(WALLET, MEMO, 5), memo(3)])))
    for build in VERSIONS.values()
]


@given(st.sampled_from(SAMPLES), st.integers(0, 250), st.binary(max_size=4), st.integers(0, 4))
def test_damaged_bytes_are_read_whole_or_refused(sample, place, inserted, removed):
    raw = sample[:place] + inserted + sample[place + removed :]
    try:
        call = calls.parse_call({"hex_transaction": raw.hex()}, str(WALLET.pubkey()))
    except InvalidRequestError:
        assert raw != sample
    else:
        assert len(bytes(calls.transaction_of(call))) == len(raw)
        assert len(calls.identity(call)) <= len(calls.programs_of(call))
