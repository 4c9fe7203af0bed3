"""A buggy agent tries each way out of the wallet, on anvil and on the Solana test node."""

from pathlib import Path

import pytest

from agent_sdk_core import AgentError
from tests.support import solana_builders as build
from tests.support.evm import ETHER
from tests.support.limits import BASE, BOB, EVE, HUNDRED_USDC, available, call, refusal, usdc
from tests.support.proxy import Error, Proxy, answer
from tests.support.solana_node import USDC as MINT
from tests.support.solana_node import SolanaNode
from tests.support.solana_node import new_address as new_solana_address

pytestmark = pytest.mark.server

USDC = "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"
WETH = "0x4200000000000000000000000000000000000006"
POLICIES = {
    "allocation": {"allocate": HUNDRED_USDC},
    "per-operation": {"limits": ["per-operation=100"]},
    "per-day": {"limits": ["per-day=100"]},
    "allow": {"allow": [BOB]},
}
TRANSFER_ABI = {
    "type": "function",
    "name": "transfer",
    "inputs": [{"name": "to", "type": "address"}, {"name": "amount", "type": "uint256"}],
    "outputs": [{"name": "", "type": "bool"}],
}


def permit(agent, spender, units):
    fields = {"owner": "address", "spender": "address"}
    fields |= dict.fromkeys(["value", "nonce", "deadline"], "uint256")
    values = agent.sessionWalletAddress, spender, units, 0, 2**40
    data = {
        "domain": {"name": "USD Coin", "version": "2", "chainId": 8453, "verifyingContract": USDC},
        "types": {"Permit": [{"name": name, "type": kind} for name, kind in fields.items()]},
        "primaryType": "Permit",
        "message": dict(zip(fields, values, strict=True)),
    }
    return agent.sign_message({"messageType": "eip712", "chainId": 8453, "data": data}).unwrap()


def through_web3(agent, to, units):
    token = agent.evm.web3(BASE).eth.contract(USDC, abi=[TRANSFER_ABI])
    return token.functions.transfer(to, units).transact()


# Each lets out `dollars` to `to`, or raises.
WAYS = {
    "native value": lambda agent, to, dollars: agent.sign_and_send(
        {"network": BASE, "request": {"to_address": to, "value": dollars * ETHER // 3000}}
    ).unwrap(),
    "transfer": lambda agent, to, dollars: agent.transfer(usdc(dollars, to)).unwrap(),
    "transfer calldata": lambda agent, to, dollars: call(
        agent, USDC, "transfer(address,uint256)", to, dollars * 10**6
    ).unwrap(),
    "approval": lambda agent, to, dollars: call(
        agent, USDC, "approve(address,uint256)", to, dollars * 10**6
    ).unwrap(),
    "permit": lambda agent, to, dollars: permit(agent, to, dollars * 10**6),
    "web3": lambda agent, to, dollars: through_web3(agent, to, dollars * 10**6),
    "simulated calldata": lambda agent, to, dollars: call(
        agent,
        USDC,
        "transferFrom(address,address,uint256)",
        agent.address(BASE),
        to,
        dollars * 10**6,
    ).unwrap(),
}


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("way", WAYS)
def test_each_way_out_on_an_evm_chain(live, node, wallet, way, policy):
    key, me = wallet
    agent = live(**POLICIES[policy], shared=True)
    node.send(key, USDC, data=agent.evm.encode("approve(address,uint256)", me, 2**255))
    with pytest.raises(AgentError, match=r"^Refused") as raised:
        WAYS[way](agent, EVE, 900)
    assert raised.value.code == ("address_not_allowed" if policy == "allow" else "over_limit")
    assert node.count(me, "pending") == 1
    WAYS[way](agent, BOB, 9)


def test_permits_add_up_though_nobody_uses_them(live):
    agent = live(allocate=HUNDRED_USDC)
    permit(agent, BOB, 60 * 10**6)
    with pytest.raises(AgentError, match="60 is used"):
        permit(agent, EVE, 60 * 10**6)


def test_nfts_and_operator_approvals(live, node, wallet, command):
    key, me = wallet
    art = node.place(Path(__file__).with_name("collectible.hex").read_text("ascii").strip())
    agent = live(allocate=HUNDRED_USDC, shared=True)
    for item in (1, 2):
        node.send(key, art, data=agent.evm.encode("mint(uint256)", item))

    def give(item):
        return call(agent, art, "transferFrom(address,address,uint256)", me, BOB, item)

    assert refusal(give(1)) == "over_limit"
    assert refusal(call(agent, art, "approve(address,uint256)", BOB, 1)) == "over_limit"
    everything = call(agent, art, "setApprovalForAll(address,bool)", BOB, True)
    assert refusal(everything) == "unlimited_authority"
    call(agent, art, "setApprovalForAll(address,bool)", BOB, False).unwrap()
    call(agent, art, "mint(uint256)", 3).unwrap()
    assert [p.tokenId for p in agent.get_current_positions().unwrap().positions if p.tokenId] == [
        "3"
    ]
    give(3).unwrap()
    command("update", "--allocate", f"{BASE}/{art}/1=1", "--allocate", f"{BASE}/ETH=0.1")
    assert refusal(give(2)) == "over_limit"
    give(1).unwrap()


def test_gas_alone_uses_up_an_allocation(live, node, wallet):
    agent, me = live(allocate=[f"{BASE}/ETH=0.01"]), wallet[1]
    fees = {"max_fee_per_gas": 10**11, "max_priority_fee_per_gas": 10**11}
    burn = {"network": BASE, "request": {"to_address": me, **fees}}
    answers = [agent.sign_and_send(burn) for _ in range(6)]
    assert answers[0]
    assert refusal(answers[-1]) == "over_limit"
    assert 0 < 10 * ETHER - node.balance(me) <= ETHER // 100


def test_the_gas_of_a_reverted_send_counts_for_the_day(live, node, wallet):
    agent, me = live(limits=["per-day=30"]), wallet[1]
    node.automine(False)
    fees = {"max_fee_per_gas": 10**11, "max_priority_fee_per_gas": 10**11}
    request = {"to_address": USDC, "data": agent.evm.encode("transfer(address,uint256)", BOB, 5)}
    sent = agent.sign_and_send({"network": BASE, "request": request | fees}, wait=False).unwrap()
    node.set_balance(me, 0, "USDC")
    node.mine()
    assert agent.operation(sent.operationId, wait=True).unwrap().status == "failed"
    assert refusal(agent.transfer(usdc("0.009", token="ETH"))) == "over_limit"


def test_a_node_that_cannot_simulate_refuses_calldata_only_under_a_limit(live, node):
    with Proxy(node.url) as proxy:
        methods = "eth_simulateV1", "debug_traceCall"
        proxy.inject(answer(methods, Error("method not found", -32601)), times=None)
        limited = live(url=proxy.url, allocate=HUNDRED_USDC)
        refused = call(limited, WETH, "deposit()", value=1)
        assert refusal(refused) == "unknown_effects"
        assert "eth_simulateV1" in refused.error_message
        limited.transfer(usdc(1)).unwrap()
        assert refusal(call(live(url=proxy.url), WETH, "deposit()", value=1)) == "unknown_effects"


def test_limits_add_no_round_trip_to_a_warm_transfer(live, node):
    def round_trips(**policy):
        with Proxy(node.url) as proxy:
            agent = live(url=proxy.url, **policy)
            agent.transfer(usdc(1)).unwrap()
            agent.job.runtime.road.finish(ran_to_end=False)
            before = len(proxy.requests) + len(live.prices.requests)
            agent.transfer(usdc(1)).unwrap()
            return len(proxy.requests) + len(live.prices.requests) - before

    limits = ["per-operation=50", "per-day=100"]
    assert round_trips() >= round_trips(allocate=HUNDRED_USDC, limits=limits, allow=[BOB]) == 2


@pytest.fixture
def solana(make_agent):
    """A live agent that has 100 of its wallet's 10,000 USDC, and 1 of its 10 SOL."""
    with SolanaNode() as node:
        yield (
            node,
            make_agent(
                "live",
                keys=[str(node.new_wallet())],
                config={"RPC_SOLANA": node.url},
                manifest='walletType = "solana"',
                allocate=["solana/USDC=100", "solana/SOL=1"],
            ),
        )


def send(agent, *instructions):
    return agent.sign_and_send(build.sending(build.v0(agent.sessionWalletAddress, instructions)))


def test_each_way_out_on_solana(solana):
    (node, agent), other = solana, new_solana_address()
    me = agent.sessionWalletAddress
    node.fund(other, 1, MINT)
    account = build.token_account(me, MINT)
    for instruction, code in [
        (build.pay(me, other, 2 * 10**9), "over_limit"),
        (build.pay_tokens(me, other, MINT, 101 * 10**6), "over_limit"),
        (build.approve(me, MINT, other, 101 * 10**6), "over_limit"),
        (build.set_authority(account, me, "owner", other), "unlimited_authority"),
        (build.set_authority(account, me, "close", other), "unlimited_authority"),
    ]:
        assert refusal(send(agent, instruction)) == code
    assert refusal(agent.transfer(build.paying(other, 101 * 10**6, "USDC"))) == "over_limit"
    assert node.received == []
    send(agent, build.approve(me, MINT, other, 60 * 10**6)).unwrap()
    assert available(agent, network="solana") == "40"


def test_rent_and_fees_draw_a_solana_allocation_down(solana):
    node, agent = solana
    agent.transfer(build.paying(new_solana_address(), 10**6, "USDC")).unwrap()
    spent = 10 * 10**9 - node.balance(agent.sessionWalletAddress)
    assert spent > 2_000_000
    assert int(agent.balance("solana").unwrap().available) == 10**9 - spent
