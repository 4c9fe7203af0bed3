"""Plain transfers, on paper and on the test node alike."""

import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from solders.keypair import Keypair
from solders.system_program import create_account

from agent_sdk_solana.addresses import MEMO, SYSTEM, TOKEN_2022, WRAPPED_SOL
from tests.support.solana_builders import (
    LAMPORTS,
    code,
    instruction,
    key,
    open_account,
    paying,
    token_account,
)
from tests.support.solana_node import USDC, new_address

EMPTY_RENT, TOKEN_RENT = 890_880, 2_039_280


@pytest.fixture(params=["paper", "live"])
def agent(request, on_paper):
    return on_paper() if request.param == "paper" else request.getfixturevalue("live")()


def held(agent, token=None, owner=None):
    chain = agent.job.runtime.chain("solana")
    [holding] = chain.holdings(owner or agent.sessionWalletAddress, [chain.asset(token)])
    return holding.amount


def gas(agent):
    return sum(change.amount for _, change in agent.job.runtime.road.history() if change.is_gas)


def test_sol_arrives_and_the_history_accounts_for_every_lamport(agent):
    to = new_address()
    sent = agent.transfer({"network": "solana", "to": f" {to}\n", "amountFormatted": "1.5"})
    assert sent.unwrap().status == "succeeded"
    assert held(agent, owner=to) == 1_500_000_000
    assert 5_000 < gas(agent) < 6_000
    assert int(agent.balance("solana").unwrap().amount) == 8_500_000_000 - gas(agent)
    [change] = agent.transactions().unwrap()
    assert (change.from_, change.to) == (agent.sessionWalletAddress, to)
    assert (change.amount, change.token, change.transactionHash) == ("1.5", None, sent.tx_hash)
    url = f"https://solscan.io/tx/{sent.tx_hash}" if agent.mode == "live" else None
    assert sent.transaction_url == url


def test_a_token_account_is_opened_once_and_its_rent_is_gas(agent):
    to = new_address()
    agent.transfer(paying(to, 2_500_000, "usdc")).unwrap()
    first = gas(agent)
    agent.transfer(paying(to, 500_000, USDC)).unwrap()
    assert TOKEN_RENT < first < gas(agent) < TOKEN_RENT + 12_000
    assert (held(agent, USDC, to), held(agent, USDC)) == (3_000_000, 9_997_000_000)
    assert held(agent) == 10 * LAMPORTS - gas(agent)
    assert [(c.amount, c.to, c.token) for c in agent.transactions().unwrap()] == [
        ("2.5", to, USDC),
        ("0.5", to, USDC),
    ]
    positions = agent.get_current_positions().unwrap().positions
    assert {p.assetAddress: int(p.currentQty) for p in positions if p.network == "solana"} == {
        SYSTEM: held(agent),
        USDC: 9_997_000_000,
    }


def test_equal_payments_all_land_in_a_list_and_from_threads(agent):
    to = new_address()
    listed = agent.transfer([paying(to, 10**7)] * 3)
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(agent.transfer, [paying(to, 10**7)] * 8))
    assert len({each.unwrap().tx_hash for each in [*listed, *threaded]}) == 11
    assert held(agent, owner=to) == 11 * 10**7


def test_a_key_pays_once(agent):
    to = new_address()
    first, again = (agent.transfer(paying(to), idempotency_key="rent").unwrap() for _ in range(2))
    assert (again.replayed, again.tx_hash) == (True, first.tx_hash)
    assert held(agent, owner=to) == LAMPORTS


def test_a_payment_to_oneself_moves_only_the_fee(agent):
    wallet = agent.sessionWalletAddress
    for sent in agent.transfer([paying(wallet), paying(wallet, 5, "USDC")]):
        sent.unwrap()
    assert (held(agent), held(agent, USDC)) == (10 * LAMPORTS - gas(agent), 10_000 * 10**6)
    changes = [change for _, change in agent.job.runtime.road.history() if not change.is_gas]
    assert {(c.direction, c.amount) for c in changes} == {("self", LAMPORTS), ("self", 5)}


def test_the_wallet_can_be_emptied_but_not_left_under_its_rent(agent):
    to = new_address()
    agent.transfer(paying(to)).unwrap()
    everything = held(agent) - gas(agent)
    assert code(agent.transfer(paying(to, everything - 1))) == "below_rent_minimum"
    assert code(agent.transfer(paying(to, everything + 1))) == "insufficient_funds"
    agent.transfer(paying(to, everything)).unwrap()
    assert held(agent) == 0
    assert code(agent.transfer(paying(to, 1, "USDC"))) == "insufficient_funds"


def test_a_new_recipient_must_get_the_rent_minimum(agent):
    to = new_address()
    refused = agent.transfer(paying(to, EMPTY_RENT - 1))
    assert code(refused) == "below_rent_minimum"
    assert "0.00089088 SOL" in refused.error_message
    agent.transfer(paying(to, EMPTY_RENT)).unwrap()
    agent.transfer(paying(to, 1)).unwrap()
    assert held(agent, owner=to) == EMPTY_RENT + 1


@pytest.mark.parametrize(("token", "amount"), [(None, 4 * LAMPORTS), ("USDC", 4_000 * 10**6)])
def test_a_list_whose_total_is_too_much_sends_nothing(agent, token, amount):
    answers = agent.transfer([paying(new_address(), amount, token) for _ in range(3)])
    assert list(map(code, answers)) == ["list_refused", "list_refused", "insufficient_funds"]
    assert held(agent) == 10 * LAMPORTS


@pytest.mark.parametrize("token", [None, "USDT"])
def test_what_is_no_wallet_is_refused_before_signing(agent, token):
    account = token_account(agent.sessionWalletAddress, USDC)
    for to, expected, words in [
        (USDC, "unsafe_recipient", "token's contract"),
        (account, "not_a_wallet", f"whose owner is {agent.sessionWalletAddress}"),
        (MEMO, "not_a_wallet", "program"),
        ("0x" + "12" * 20, "bad_address", "EVM address"),
        (new_address()[:20], "bad_address", "20 characters"),
    ]:
        refused = agent.transfer(paying(to, token=token))
        assert (code(refused), refused.error) == (expected, "Invalid request")
        assert words in refused.error_message
    assert held(agent) == 10 * LAMPORTS


def test_bad_tokens_and_amounts(agent):
    to = new_address()
    assert "Built in: SOL, " in agent.transfer(paying(to, token="USDCC")).error_message
    assert code(agent.transfer(paying(to, token=new_address()))) == "unknown_token"
    assert code(agent.transfer(paying(to, 2**64))) == "amount_too_large"
    assert code(agent.transfer(paying(to, 1, "USDT"))) == "insufficient_funds"
    assert code(agent.balance("solana:1")) == "unknown_network"


def test_a_long_list_takes_a_handful_of_requests(live, node):
    agent, recipients = live(), [new_address() for _ in range(300)]
    agent.balance("solana").unwrap()
    node.requests = 0
    for each in agent.transfer([paying(to, 10**6) for to in recipients]):
        each.unwrap()
    assert node.requests <= 6
    assert {node.balance(to) for to in recipients} == {10**6}


@pytest.mark.parametrize("token", [None, "USDC"])
def test_a_warm_transfer_takes_three_requests(live, node, token):
    agent = live()
    agent.transfer(paying(new_address(), token=token)).unwrap()
    node.requests = 0
    agent.transfer(paying(new_address(), token=token)).unwrap()
    assert node.requests == 3


def test_wrapped_sol_is_a_token(live, node, wallet):
    node.fund(wallet.pubkey(), 3 * LAMPORTS, WRAPPED_SOL)
    agent, to = live(), new_address()
    agent.transfer(paying(to, LAMPORTS, "wSOL")).unwrap()
    assert node.balance(to, WRAPPED_SOL) == LAMPORTS
    assert [(c.token, c.amount) for c in agent.transactions().unwrap()] == [(WRAPPED_SOL, "1")]
    assert held(agent) == 10 * LAMPORTS - gas(agent)


def test_unknown_mint_is_refused_as_recipient(live, node):
    refused = live().transfer(paying(node.add_mint()))
    assert (code(refused), "mint" in refused.error_message) == ("not_a_wallet", True)


def mint_2022(node, holder, extension, size):
    """A mint made by the real program, with one extension, of which `holder` has 1,000."""
    issuer, mint = node.new_wallet(), Keypair()
    space = 166 + 4 + size
    creation = {"from_pubkey": key(issuer), "to_pubkey": key(mint), "owner": key(TOKEN_2022)}
    account = token_account(holder, mint, TOKEN_2022)
    steps = [
        create_account(creation | {"lamports": node.bank.rent(space), "space": space}),
        instruction(TOKEN_2022, extension, write=[mint]),
        instruction(TOKEN_2022, bytes([20, 2]) + bytes(key(issuer)) + b"\0", write=[mint]),
        open_account(issuer, holder, mint, TOKEN_2022),
        instruction(TOKEN_2022, struct.pack("<BQ", 7, 1000), write=[mint, account], sign=[issuer]),
    ]
    assert node.find(node.send(steps, issuer, mint))["meta"]["err"] is None
    return str(key(mint))


def test_token_2022_with_a_transfer_fee(live, node, wallet):
    one_percent = bytes([26, 0, 0, 0]) + struct.pack("<HQ", 100, 10**9)
    mint = mint_2022(node, wallet, one_percent, 108)
    agent, to = live(), new_address()
    agent.transfer({"network": "solana", "to": to, "token": mint, "amountFormatted": 5}).unwrap()
    assert (node.balance(wallet.pubkey(), mint), node.balance(to, mint)) == (500, 495)
    assert [(c.amount, c.to) for c in agent.transactions().unwrap()] == [("5", to)]
    assert held(agent) == 10 * LAMPORTS - gas(agent)


def test_a_transfer_hook_is_refused_but_an_unused_one_is_not(live, node, wallet):
    hooked = mint_2022(node, wallet, bytes([36, 0]) + bytes(32) + bytes(key(MEMO)), 64)
    unused = mint_2022(node, wallet, bytes([36, 0]) + bytes(key(wallet)) + bytes(32), 64)
    agent, to = live(), new_address()
    assert code(agent.transfer(paying(to, 1, hooked))) == "transfer_hook"
    agent.transfer(paying(to, 1, unused)).unwrap()
    assert node.balance(to, unused) == 1


def test_a_token_names_itself_in_plain_text(live, node):
    mint = node.add_mint("BO\x1b[2JNK\0\0", decimals=5)
    token = live().token("solana", mint).unwrap()
    assert (token.symbol, token.decimals) == (r"BO\x1b[2JNK", 5)


def test_a_frozen_account_is_named(live, node):
    to = new_address()
    node.fund(to, 0, USDC)
    account = node.bank.get(address := str(token_account(to, USDC)))
    node.bank.put(address, replace(account, data=account.data[:108] + b"\2" + account.data[109:]))
    refused = live().transfer(paying(to, 1, "USDC"))
    assert (code(refused), to in refused.error_message) == ("account_frozen", True)


def test_positions_outlive_a_mint_that_was_closed(live, node, wallet):
    node.fund(wallet.pubkey(), 1, mint := node.add_mint("LP", decimals=0))
    agent = live()
    agent.transfer(paying(new_address(), 1, mint)).unwrap()
    node.bank.put(mint, None)
    later = live(session_id=agent.sessionId)
    assert {each.symbol for each in later.currentPositions} == {"SOL", "USDC"}
    assert later.balance("solana", mint).unwrap().amount == "0"


def test_the_priority_fee_follows_the_market_under_the_ceiling(live, node):
    def fee(agent):
        return node.find(agent.transfer(paying(new_address())).unwrap().tx_hash)["meta"]["fee"]

    agent = live()
    calm = fee(agent)
    node.prices = [2_000_000] * 150
    busy = fee(agent)
    node.prices = [10**15] * 150
    absurd = fee(agent)
    assert calm < 6_000 < busy < absurd < 100_000
    assert gas(agent) == calm + busy + absurd
    assert 5_900 < fee(live(config={"MAX_FEE_SOLANA": "0.000006"})) <= 6_000
    too_low = live(config={"MAX_FEE_SOLANA": "0.000001"})
    assert code(too_low.transfer(paying(new_address()))) == "fee_over_ceiling"
