"""Token contracts as recipients, and Polygon's ERC-20 address for its native token."""

import pytest

from agent_sdk_evm.calldata import topic
from agent_sdk_evm.logs import moves_in
from agent_sdk_evm.networks import NETWORKS, POLYGON_NATIVE_CONTRACT
from agent_sdk_solana.tokens import BUILT_IN
from tests.support.limits import BASE, BOB, EVE, available
from tests.support.solana_builders import code
from tests.support.swidge import ETHEREUM, POLYGON, SOLANA, ask

TOKEN = "0x" + "22" * 20
TOKEN_TABLE = f"""
    [[evm.tokens]]
    network = "{BASE}"
    address = "{TOKEN}"
    symbol = "TKN"
    decimals = 6
"""
UNSAFE_RECIPIENTS = {
    POLYGON: [
        *(token.asset.address for token in NETWORKS[POLYGON].tokens),
        NETWORKS[ETHEREUM].addresses["USDC"].lower(),
        POLYGON_NATIVE_CONTRACT,
        "0x" + "ee" * 20,
    ],
    SOLANA: [token.asset.address for token in BUILT_IN],
}


@pytest.mark.parametrize("network", UNSAFE_RECIPIENTS)
@pytest.mark.parametrize("token", [None, "USDC"])
def test_transfers_and_swaps_refuse_the_same_token_addresses(make_agent, network, token):
    agent = make_agent()
    for recipient in UNSAFE_RECIPIENTS[network]:
        payment = {"network": network, "to": recipient, "token": token, "amount": 10**6}
        assert code(agent.transfer(payment)) == "unsafe_recipient"
        swap = ask(BASE, "USDC", network, token, 5, to={"network": network, "address": recipient})
        assert code(agent.swidge.quote(swap)) == "recipient_is_token"


def test_the_moved_token_is_refused_as_recipient(make_agent):
    agent = make_agent(paper=TOKEN_TABLE)
    payment = {"network": BASE, "to": TOKEN, "token": TOKEN, "amount": 1}
    assert code(agent.transfer(payment)) == "unsafe_recipient"
    for route in [(BASE, TOKEN, BASE, "USDC"), (BASE, "USDC", BASE, TOKEN)]:
        swap = ask(*route, 5, to={"network": BASE, "address": TOKEN})
        assert code(agent.swidge.quote(swap)) == "recipient_is_token"


def test_polygon_system_contract_names_the_native_token(make_agent):
    manifest = f"""
        [[requiredAssets]]
        network = "{POLYGON}"
        address = "{POLYGON_NATIVE_CONTRACT}"
        minimumAmount = "1"
    """
    agent = make_agent(manifest=manifest, allocate=[f"{POLYGON}/{POLYGON_NATIVE_CONTRACT}=5"])
    assert [(p.symbol, p.currentQty) for p in agent.currentPositions] == [("POL", str(5 * 10**18))]
    assert available(agent, POLYGON_NATIVE_CONTRACT, POLYGON) == "5"
    assert agent.price(POLYGON, POLYGON_NATIVE_CONTRACT).unwrap().usd == "0.5"
    payment = {"network": POLYGON, "to": BOB, "token": POLYGON_NATIVE_CONTRACT, "amount": 1000}
    agent.transfer(payment).unwrap()
    assert [(c.tokenType, c.amountRaw) for c in agent.transactions().unwrap()] == [
        ("native", "1000")
    ]
    assert (
        code(agent.swidge.quote(ask(POLYGON, POLYGON_NATIVE_CONTRACT, POLYGON, "POL", 1)))
        == "same_token"
    )
    assert not agent.token(BASE, POLYGON_NATIVE_CONTRACT).success


@pytest.mark.parametrize("owner", [BOB, EVE])
def test_transfer_through_the_polygon_system_contract_counts_once(owner):
    def build_log(signature, *addresses):
        topics = [topic(signature), *addresses]
        return {"address": POLYGON_NATIVE_CONTRACT, "topics": topics, "data": f"0x{7:064x}"}

    def build_native_log(sender, recipient):
        signature = "LogTransfer(address,address,address,uint256,uint256,uint256,uint256,uint256)"
        return build_log(signature, POLYGON_NATIVE_CONTRACT, sender, recipient)

    logs = [
        build_native_log(BOB, POLYGON_NATIVE_CONTRACT),
        build_native_log(POLYGON_NATIVE_CONTRACT, EVE),
        build_log("Transfer(address,address,uint256)", BOB, EVE),
        build_native_log(BOB, EVE),
    ]
    moves = moves_in(logs * 2, NETWORKS[POLYGON], owner)
    assert [move[1:] for move in moves] == [("native", BOB, EVE, 7)] * 2
