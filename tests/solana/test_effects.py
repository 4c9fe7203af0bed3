"""What review sees of a transaction, and that limits then stop a buggy agent."""

import struct
from dataclasses import replace

import pytest
from solders.keypair import Keypair
from solders.system_program import allocate, assign, create_account, create_nonce_account
from solders.system_program import withdraw_nonce_account as withdraw

from agent_sdk_core import hookimpl
from agent_sdk_solana.addresses import MEMO, SYSTEM, TOKEN, WRAPPED_SOL
from agent_sdk_solana.calls import MAX_AMOUNT
from tests.support.solana_builders import (
    LAMPORTS,
    approve,
    code,
    instruction,
    key,
    open_account,
    pay,
    pay_tokens,
    paying,
    sending,
    set_authority,
    token_account,
    v0,
)
from tests.support.solana_node import USDC, new_address

FEE, TOKEN_RENT, DOLLAR = 5_000, 2_039_280, 10**6
ALLOCATION = ["solana/SOL=1", "solana/USDC=100"]
OTHER = new_address()


class Reviewer:
    @hookimpl
    def review_operation(self, operation):
        self.effects = operation.effects


@pytest.fixture
def reviewed(live, wallet, node):
    """Sends instructions, and returns the effects that review saw."""
    reviewer = Reviewer()
    agent = live(plugins={"reviewer": reviewer}, shared=True)

    def send(*steps, signers=()):
        message = v0(wallet, steps, blockhash=node.latest())
        agent.sign_and_send(sending(message, *signers)).unwrap()
        return reviewer.effects

    send.agent = agent
    return send


def out(effects):
    return [(flow.how, flow.asset.address, flow.amount, flow.party) for flow in effects.outflows]


def fee(lamports=FEE):
    return "fee", SYSTEM, lamports, None


def test_payments_name_the_wallets_that_get_them_and_rent_is_a_fee(reviewed, wallet):
    to = new_address()
    effects = reviewed(
        pay(wallet, OTHER, LAMPORTS),
        open_account(wallet, to, USDC),
        pay_tokens(wallet, to, USDC, 7),
    )
    assert out(effects) == [
        ("transfer", SYSTEM, LAMPORTS, OTHER),
        ("transfer", USDC, 7, to),
        fee(FEE + TOKEN_RENT),
    ]
    assert effects.unknown is None


def test_a_trade_shows_what_comes_back(reviewed, node, wallet):
    maker = node.new_wallet()
    steps = pay(wallet, maker, LAMPORTS), pay_tokens(maker, wallet, USDC, 150)
    effects = reviewed(*steps, signers=[maker])
    assert out(effects) == [("transfer", SYSTEM, LAMPORTS, str(key(maker))), fee(2 * FEE)]
    assert [(flow.asset.address, flow.amount) for flow in effects.inflows] == [(USDC, 150)]


def test_a_small_payee_is_not_hidden_by_a_large_one(reviewed, node, wallet):
    rich, large = node.new_wallet(), new_address()
    steps = pay(wallet, OTHER, LAMPORTS), pay(rich, large, 5 * LAMPORTS)
    parties = {party for *_, party in out(reviewed(*steps, signers=[rich]))}
    assert parties == {OTHER, large, None}


def test_sol_put_into_a_new_token_account_is_no_rent(reviewed, wallet):
    steps = open_account(wallet, OTHER, USDC), pay(wallet, token_account(OTHER, USDC), LAMPORTS)
    [(how, _, amount, party), (_, _, fees, _)] = out(reviewed(*steps))
    assert (how, party, amount + fees) == ("transfer", OTHER, LAMPORTS + FEE + TOKEN_RENT)
    assert fees < 4_000_000


def test_a_programs_new_account_is_rent_in_review_and_history(reviewed, node, wallet):
    account, rent = Keypair(), node.bank.rent(100)
    fields = {"from_pubkey": key(wallet), "to_pubkey": key(account), "owner": key(MEMO)}
    effects = reviewed(create_account(fields | {"lamports": rent, "space": 100}), signers=[account])
    assert out(effects) == [fee(2 * FEE + rent)]
    assert reviewed.agent.transactions().unwrap() == []


@pytest.mark.parametrize("to_self", [True, False])
def test_wrapping_and_unwrapping(reviewed, wallet, to_self):
    me, account = str(key(wallet)), token_account(wallet, WRAPPED_SOL)
    sync = instruction(TOKEN, bytes([17]), write=[account])
    effects = reviewed(open_account(me, me, WRAPPED_SOL), pay(me, account, LAMPORTS), sync)
    assert out(effects) == [("transfer", SYSTEM, LAMPORTS, me), fee(FEE + TOKEN_RENT)]
    assert [(flow.asset.address, flow.amount) for flow in effects.inflows] == [
        (WRAPPED_SOL, LAMPORTS)
    ]
    to = me if to_self else OTHER
    effects = reviewed(instruction(TOKEN, bytes([9]), write=[account, to], sign=[me]))
    assert out(effects) == [("transfer", WRAPPED_SOL, LAMPORTS, to), fee()]


def test_a_delegation_counts_in_full_and_a_revocation_not_at_all(reviewed, wallet):
    assert out(reviewed(approve(wallet, USDC, OTHER, 50))) == [("approval", USDC, 50, OTHER), fee()]
    assert out(reviewed(approve(wallet, USDC, OTHER, 20))) == [fee()]
    revoke = instruction(TOKEN, bytes([5]), write=[token_account(wallet, USDC)], sign=[wallet])
    assert out(reviewed(revoke)) == [fee()]


def test_a_mints_authority(reviewed, node, wallet):
    mint, me = Keypair(), str(key(wallet))
    fields = {"from_pubkey": key(me), "to_pubkey": key(mint), "owner": key(TOKEN), "space": 82}
    creation = [
        create_account(fields | {"lamports": node.bank.rent(82)}),
        instruction(TOKEN, bytes([20, 0]) + bytes(key(me)) + b"\0", write=[mint]),
        open_account(me, OTHER, mint),
    ]
    node.send(creation, wallet, mint)
    accounts = [mint, token_account(OTHER, mint)]
    minting = instruction(TOKEN, struct.pack("<BQ", 7, 9), write=accounts, sign=[me])
    assert "mints" in reviewed(minting).unknown
    effects = reviewed(set_authority(mint, me, "mint", OTHER))
    assert out(effects) == [("authority", str(key(mint)), MAX_AMOUNT, OTHER), fee()]


def ways_out(node, wallet):
    me, account, nonce = key(wallet), token_account(wallet, USDC), Keypair()
    node.send(list(create_nonce_account(me, key(nonce), me, 2 * LAMPORTS)), wallet, nonce)
    drawn = {"nonce_pubkey": key(nonce), "authorized_pubkey": me, "to_pubkey": key(OTHER)}
    burn = instruction(TOKEN, struct.pack("<BQ", 8, 101 * DOLLAR), write=[account, USDC], sign=[me])
    node.fund(OTHER, 0, USDC)
    return {
        "SOL": pay(me, OTHER, 2 * LAMPORTS),
        "tokens": pay_tokens(me, OTHER, USDC, 101 * DOLLAR),
        "burn": burn,
        "delegation": approve(me, USDC, OTHER, 101 * DOLLAR),
        "owner": set_authority(account, me, "owner", OTHER),
        "closer": set_authority(account, me, "close", OTHER),
        "assign": assign({"pubkey": me, "owner": key(OTHER)}),
        "allocate": allocate({"pubkey": me, "space": 10}),
        "held elsewhere": withdraw(drawn | {"lamports": LAMPORTS}),
    }


@pytest.mark.parametrize("policy", ["allocate", "allow"])
def test_each_way_out_is_stopped(live, node, wallet, policy):
    ways = ways_out(node, wallet)
    agent = live(**{policy: ALLOCATION if policy == "allocate" else [new_address()]}, shared=True)
    found = {
        name: code(agent.sign_and_send(sending(v0(wallet, [step])))) for name, step in ways.items()
    }
    amounts, grants = (
        ("over_limit", "unlimited_authority")
        if policy == "allocate"
        else ("address_not_allowed",) * 2
    )
    assert found == {
        **dict.fromkeys(["SOL", "tokens", "burn", "delegation"], amounts),
        **dict.fromkeys(["owner", "closer", "assign"], grants),
        **dict.fromkeys(["allocate", "held elsewhere"], "unknown_effects"),
    }
    assert not node.received


def test_fees_and_rent_draw_the_allocation_down(live, node, wallet):
    agent = live(allocate=["solana/SOL=0.003", "solana/USDC=100"])
    agent.transfer(paying(new_address(), DOLLAR, "USDC")).unwrap()
    spent = 10 * LAMPORTS - node.balance(wallet.pubkey())
    assert int(agent.balance("solana").unwrap().available) == 3_000_000 - spent
    assert code(agent.transfer(paying(new_address(), DOLLAR, "USDC"))) == "over_limit"


def test_an_endpoint_that_reports_no_balances_makes_effects_unknown(live, node, wallet):
    def older(real):
        answer = real()
        kept = ("err", "logs", "accounts", "unitsConsumed")
        return answer | {"value": {name: answer["value"][name] for name in kept}}

    node.fault("simulateTransaction", older, times=10)
    request, agent = sending(v0(wallet, [pay(wallet, OTHER, 10**7)])), live()
    agent.sign_and_send(request).unwrap()
    agent = live(allocate=ALLOCATION)
    assert code(agent.sign_and_send(request)) == "unknown_effects"
    agent.transfer(paying(OTHER, DOLLAR, "USDC")).unwrap()


def test_a_held_transaction_is_signed_on_the_blockhash_of_its_approval(live, node, wallet):
    agent = live(execution_mode="manual")
    held = agent.sign_and_send(sending(v0(wallet, [pay(wallet, OTHER, LAMPORTS)]))).unwrap()
    assert (held.status, node.received) == ("suggested", [])
    node.advance(1000)
    agent.job.runtime.road.decide(held.suggestionId, approve=True)
    live(session_id=agent.sessionId)
    assert node.balance(OTHER) == LAMPORTS


def test_giving_away_a_token_account_as_it_is_opened_is_an_authority(reviewed, node, wallet):
    mint, me = node.add_mint(), str(key(wallet))
    steps = open_account(me, me, mint), set_authority(token_account(me, mint), me, "owner", OTHER)
    assert ("authority", mint, MAX_AMOUNT, OTHER) in out(reviewed(*steps))


@pytest.mark.parametrize(("gets", "status"), [(9_900, "succeeded"), (9_899, "failed")])
def test_a_held_trade_is_approved_for_nearly_all_that_it_brings(live, node, wallet, gets, status):
    # Closing a token account brings in its lamports, which stand for a price that moves.
    account = str(token_account(wallet, mint := node.add_mint()))
    node.fund(wallet.pubkey(), 0, mint)
    node.bank.put(account, replace(node.bank.get(account), lamports=10_000 * 10**5))
    close = instruction(TOKEN, bytes([9]), write=[account, wallet], sign=[wallet])
    agent = live(execution_mode="manual")
    held = agent.sign_and_send(sending(v0(wallet, [close]))).unwrap()
    node.bank.put(account, replace(node.bank.get(account), lamports=gets * 10**5))
    agent.job.runtime.road.decide(held.suggestionId, approve=True)
    assert live(session_id=agent.sessionId).operation(held.operationId).unwrap().status == status


def test_closing_a_token_account_to_another_shows_the_sol_in_it(reviewed, node, wallet):
    me, account = str(key(wallet)), token_account(wallet, WRAPPED_SOL)
    # Without a sync, the account holds the SOL and shows no tokens.
    reviewed(open_account(me, me, WRAPPED_SOL), pay(me, account, LAMPORTS))
    effects = reviewed(instruction(TOKEN, bytes([9]), write=[account, OTHER], sign=[me]))
    assert str(account) in effects.unknown


def test_a_closed_mint_in_the_history_does_not_fail_the_positions(live, node, wallet):
    mint, me = node.add_mint(), str(key(wallet))
    node.fund(me, 1, mint)
    burn = struct.pack("<BQ", 8, 1)
    steps = [instruction(TOKEN, burn, write=[token_account(me, mint), mint], sign=[me])]
    agent = live()
    # The mint goes with its last token, as that of a liquidity position does.
    node.fault("getSignatureStatuses", lambda real: node.bank.put(mint, None) or real())
    agent.sign_and_send(sending(v0(wallet, steps))).unwrap()
    assert [each.token for each in agent.transactions().unwrap()] == [mint]
    positions = agent.get_current_positions().unwrap().positions
    assert [each.symbol for each in positions] == ["SOL", "USDC"]
