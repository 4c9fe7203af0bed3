"""What is particular to paper: its store, its tokens, and what it refuses."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from solders.hash import Hash
from solders.keypair import Keypair

from agent_sdk import AgentContext
from agent_sdk.records.state import PluginState
from agent_sdk_core import AgentError, UnavailableError
from agent_sdk_solana import landing
from agent_sdk_solana.addresses import SYSTEM
from tests.support.solana_builders import LAMPORTS, code, instruction, pay, paying, sending, v0
from tests.support.solana_node import USDC, new_address

JUPITER = "JUP6LkbZbjS1jKKwapdHNy74zcZ3tLUZoi5QNyVTaV4"
MINT = new_address()


def amount(agent, token=None):
    return agent.balance("solana", token).unwrap().amountFormatted


def test_the_next_job_sees_balances_and_history_and_another_session_does_not(on_paper):
    first = on_paper()
    first.transfer(paying(new_address(), 250 * 10**6, "USDC")).unwrap()
    left = amount(first)
    later = on_paper(session_id=first.sessionId)
    assert (amount(later), amount(later, "USDC")) == (left, "9750")
    assert [change.amount for change in later.transactions().unwrap()] == ["250"]
    assert amount(on_paper(), "USDC") == "10000"


def test_a_program_that_paper_lacks_is_refused_by_name(on_paper):
    agent = on_paper()
    me = agent.sessionWalletAddress
    refused = agent.sign_and_send(sending(v0(me, [instruction(JUPITER, b"", sign=[me])])))
    assert (refused.error, code(refused)) == ("Refused", "program_not_on_paper")
    assert JUPITER in refused.error_message


def test_a_partly_signed_transaction_may_have_any_blockhash(on_paper):
    agent, other = on_paper(), Keypair()
    me = agent.sessionWalletAddress
    steps = [pay(me, other, 2 * LAMPORTS), pay(other, me, LAMPORTS)]
    agent.sign_and_send(sending(v0(me, steps, blockhash=Hash.new_unique()), other)).unwrap()
    assert amount(agent) == "8.99999"


@pytest.mark.parametrize("program", ["Token", "Token-2022"])
def test_paper_toml_declares_tokens_and_balances(on_paper, program):
    settings = f"""
        [[solana.tokens]]
        address = "{MINT}"
        symbol = "BONK"
        decimals = 5
        program = "{program}"
        [balances.solana]
        sol = 2.5
        {MINT} = 70
    """
    agent = on_paper(paper=settings)
    assert amount(agent) == "2.5"
    agent.transfer(paying(new_address(), 150_000, MINT)).unwrap()
    later = on_paper(session_id=agent.sessionId)
    assert (amount(later, MINT), later.token("solana", MINT).unwrap().symbol) == ("68.5", "BONK")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("[[solana.tokens]]\naddress = 'bonk'\ndecimals = 5", "Solana address"),
        (f"[[solana.tokens]]\naddress = '{MINT}'\ndecimal = 5", "Did you mean 'decimals'"),
        (f"[[solana.tokens]]\naddress = '{USDC}'\ndecimals = 5", "already something else"),
        (f"[balances.solana]\n{MINT} = 5", "declare a token"),
        ("[balances.solana]\nSOL = 1e12", "cannot hold"),
    ],
    ids=range(5),
)
def test_a_bad_paper_toml_is_named(on_paper, settings, words):
    with pytest.raises(AgentError, match=words):
        on_paper(paper=settings).balance("solana").unwrap()


def test_required_assets_are_given_on_paper_and_demanded_live(on_paper, make_agent, node):
    manifest = f"""
        walletType = "solana"
        [[requiredAssets]]
        network = "solana"
        address = "{SYSTEM}"
        minimumAmount = "25000000000"
    """
    assert amount(on_paper(manifest=manifest)) == "25"
    key, config = str(node.new_wallet()), {"RPC_SOLANA": node.url}
    with pytest.raises(AgentError, match="25"):
        make_agent("live", keys=[key], config=config, manifest=manifest)


def test_a_context_made_by_hand_sends_as_its_address():
    me, to = new_address(), new_address()
    positions = [
        {"network": "solana", "assetAddress": SYSTEM, "currentQty": str(3 * LAMPORTS)},
        {"network": "solana", "assetAddress": MINT, "currentQty": "40"},
    ]
    agent = AgentContext(sessionId=7, sessionWalletAddress=me, currentPositions=positions)
    agent.sign_and_send(sending(v0(me, [pay(me, to, LAMPORTS)]))).unwrap()
    assert (amount(agent), amount(agent, "USDC")) == ("1.999995", "0")
    agent.transfer(paying(to, 15, MINT)).unwrap()
    assert agent.balance("solana", MINT).unwrap().amount == "25"
    assert {change.from_ for change in agent.transactions().unwrap()} == {me}


def test_credits_are_made_once_from_any_thread(on_paper):
    agent = on_paper()
    chain, me = agent.job.runtime.chain("solana"), agent.sessionWalletAddress
    usdc = chain.asset("USDC")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: chain.credit_paper(me, usdc, 10**6, once=str(n % 5)), range(20)))
    with pytest.raises(AgentError, match="fewer than"):
        chain.credit_paper(me, usdc, -(10**11), once="debit")
    chain.credit_paper(me, usdc, -2 * 10**6, once="debit")
    assert amount(agent, "USDC") == "10003"


def test_a_write_that_fails_half_way_leaves_nothing_and_the_send_lands_once(on_paper, monkeypatch):
    agent, to, real, failures = on_paper(), new_address(), PluginState.set, [1]
    amount(agent)

    def failing(state, scope, key, value):
        if key == "paper/revision" and failures and failures.pop():
            raise UnavailableError("The disk is full.")
        real(state, scope, key, value)

    monkeypatch.setattr(landing, "REBROADCAST_SECONDS", 0)
    monkeypatch.setattr(PluginState, "set", failing)
    agent.transfer(paying(to)).unwrap()
    assert not failures
    assert amount(on_paper(session_id=agent.sessionId)).startswith("8.9999")


def test_another_partys_transaction_is_read_by_its_signature(live, node, wallet):
    chain, me, payer = live().job.runtime.chain("solana"), str(wallet.pubkey()), node.new_wallet()
    assert chain.changes(str(payer.sign_message(b"")), me) is None
    [change] = chain.changes(node.send([pay(payer, me, 5)], payer), me)
    assert (change.net, change.sender) == (5, str(payer.pubkey()))
    with pytest.raises(AgentError, match="live balance"):
        chain.credit_paper(me, chain.asset(None), 5, once="gift")


def test_shadow_copies_a_real_mint_and_sends_nothing(on_paper, node):
    mint = node.add_mint("WIF", decimals=4)
    agent = on_paper(mode="shadow", config={"RPC_SOLANA": node.url})
    chain = agent.job.runtime.chain("solana")
    chain.credit_paper(agent.sessionWalletAddress, chain.asset(mint), 50_000, once="swap")
    agent.transfer(paying(new_address(), 10_000, mint)).unwrap()
    later = on_paper(session_id=agent.sessionId)
    assert (amount(later, mint), later.token("solana", mint).unwrap().symbol) == ("4", "WIF")
    assert set(node.calls) == {"getGenesisHash", "getMultipleAccounts"}
