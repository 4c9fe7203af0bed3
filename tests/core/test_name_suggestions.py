"""An error never suggests another asset or chain than the one that the caller named."""

import re

import pytest

EXPECTED_NETWORKS = {
    "base": "ethereum:8453",
    " Base ": "ethereum:8453",
    "base-mainnet": "ethereum:8453",
    "base:8453": "ethereum:8453",
    "8453": "ethereum:8453",
    "eip155:8453": "ethereum:8453",
    "eth:8453": "ethereum:8453",
    "eth": "ethereum:1",
    "Ethereum Mainnet": "ethereum:1",
    "Arbitrum One": "ethereum:42161",
    "OP Mainnet": "ethereum:10",
    "optimism": "ethereum:10",
    "polygon": "ethereum:137",
    "matic": "ethereum:137",
    "BNB Smart Chain": "ethereum:56",
    "bsc": "ethereum:56",
    "Avalanche C-Chain": "ethereum:43114",
    "sepolia": "ethereum:11155111",
    "base-sepolia": "ethereum:84532",
    "sol": "solana",
    "solana-mainnet-beta": "solana",
    **dict.fromkeys(
        [
            "solana-devnet",
            "solana:devnet",
            "ethereum-classic",
            "arbitrum-nova",
            "arbitrum-sepolia",
            "polygon-zkevm",
            "opbnb",
            "base:1",
            "blast",
            "sonic",
            "bitcoin",
            "mainnet",
            "",
        ]
    ),
}


def find_suggestion(response):
    match = re.search(r"Did you mean '(.*?)'", response.error_message)
    return match and match[1]


def test_unknown_network_suggests_only_the_same_chain(make_agent):
    agent = make_agent()
    responses = {name: agent.balance(name) for name in EXPECTED_NETWORKS}
    assert {each.error_details["code"] for each in responses.values()} == {"unknown_network"}
    assert {name: find_suggestion(each) for name, each in responses.items()} == EXPECTED_NETWORKS


@pytest.mark.parametrize("network", ["ethereum:8453", "solana"])
def test_unknown_token_lists_built_in_tokens_and_suggests_none(make_agent, network):
    agent = make_agent()
    for symbol in ("cbBTC", "DAI", "USDS", "USDe", "wstETH", "mSOL"):
        response = agent.balance(network, symbol)
        assert response.error_details["code"] == "unknown_token"
        assert find_suggestion(response) is None
        assert "USDC, USDT" in response.error_message


def test_allocation_flag_names_the_chain_id(command, make_project):
    printed = command("run", make_project(), "--allocate", "base/USDC=5", status=2)
    assert "Did you mean 'ethereum:8453'?" in printed.stderr
