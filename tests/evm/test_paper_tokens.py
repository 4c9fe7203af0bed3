"""Paper's token contracts, and what paper.toml adds to them."""

import pytest

from agent_sdk_core import AgentError
from agent_sdk_evm.contracts import place_token
from agent_sdk_evm.networks import NETWORKS

BASE = "ethereum:8453"
FRIEND = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
PLACE = "0x4ed4E862860beD51a9570b96d89aF5E1B0Efefed"
ENTRY = f'network = "{BASE}"\naddress = "{PLACE}"\n'
TOKEN = f'[[evm.tokens]]\n{ENTRY}symbol = "DÉGEN"\ndecimals = 8\n'
CONTRACT = f"[[evm.contracts]]\n{ENTRY}"
# Returns slot 0.
GETTER = "5f545f5260205ff3"
# Stores its one argument in slot 0 and its sender in slot 1, then deploys GETTER.
CONSTRUCTOR = f"6020602038035f395f515f553360015567{GETTER}5f5260086018f3"


def send(agent, network, to, signature, *args, value=0):
    request = {"to_address": to, "data": agent.evm.encode(signature, *args), "value": value}
    return agent.sign_and_send({"network": network, "request": request})


def test_every_built_in_token_is_at_its_address_with_its_decimals(make_agent):
    tokens = [token for network in NETWORKS.values() for token in network.tokens[1:]]
    calls = [
        (token.asset.network, token.asset.address, signature)
        for token in tokens
        for signature in ("symbol()(string)", "decimals()(uint8)")
    ]
    expected = [fact for token in tokens for fact in (token.symbol, token.decimals)]
    assert make_agent().evm.read_many(calls).unwrap() == expected


def test_a_wrapped_balance_is_backed_and_unwraps(make_agent):
    agent, weth = make_agent(paper=f'[balances."{BASE}"]\nWETH = 2'), NETWORKS[BASE].wrapper
    send(agent, BASE, weth, "deposit()", value=10**18).unwrap()
    assert agent.evm.read(BASE, weth, "totalSupply()(uint256)").unwrap() == 3 * 10**18
    assert not send(agent, BASE, weth, "withdraw(uint256)", 3 * 10**18 + 1)
    send(agent, BASE, weth, "withdraw(uint256)", 3 * 10**18).unwrap()
    assert agent.balance(BASE, "WETH").unwrap().amount == "0"
    assert agent.balance(BASE).unwrap().amountFormatted.startswith("11.9999")


def test_ethereums_usdt_has_its_quirks(make_agent):
    agent, network = make_agent(paper='[balances."ethereum:1"]\nUSDT = 5'), "ethereum:1"
    usdt = NETWORKS[network].addresses["USDT"]
    assert agent.evm.read(network, usdt, "transfer(address,uint256)", FRIEND, 1).unwrap() == "0x"
    approvals = [
        send(agent, network, usdt, "approve(address,uint256)", FRIEND, n) for n in (1, 2, 0, 2)
    ]
    assert [response.success for response in approvals] == [True, False, True, True]
    agent.transfer({"network": network, "to": FRIEND, "token": "USDT", "amount": 1}).unwrap()
    assert agent.balance(network, "USDT").unwrap().amount == "4999999"


def test_a_further_token(make_agent):
    as_typed = TOKEN.replace("= 8", '= " 8 "').replace(BASE, "Ethereum: 8453")
    agent = make_agent(paper=f'{as_typed}[balances."{BASE}"]\n"{PLACE.lower()}" = 1.5')
    agent.transfer({"network": BASE, "to": FRIEND, "token": PLACE, "amountFormatted": 1}).unwrap()
    later = make_agent(session_id=agent.sessionId)
    assert later.token(BASE, PLACE).unwrap().symbol == "DÉGEN"
    assert later.balance(BASE, PLACE).unwrap().amount == "50000000"
    assert later.evm.read("ethereum:1", PLACE, "decimals()").error_details["code"] == "no_contract"


def test_an_undeclared_token_is_given_base_units_but_not_whole_tokens(make_agent):
    required = make_agent(manifest=f'[[requiredAssets]]\n{ENTRY}minimumAmount = "3"')
    assert required.balance(BASE, PLACE).unwrap().amount == "3"
    guessed = make_agent(paper=f'[balances."{BASE}"]\n"{PLACE}" = 3', name="other")
    assert "Add it to paper.toml" in guessed.balance(BASE, PLACE).error_message


def test_a_mistyped_chain_id_is_no_paper_network(make_agent):
    agent = make_agent(paper='[balances."ethereum:100"]')
    assert agent.balance("ethereum:84533").error_details["code"] == "unknown_network"
    assert agent.balance("ethereum:100").unwrap().amountFormatted == "10"


def test_contracts_from_deployed_code_and_from_a_constructor(make_agent):
    deployed = make_agent(paper=f'{CONTRACT}code = "0x{GETTER}"\nstorage = {{ "0x0" = 42 }}')
    assert deployed.evm.read(BASE, PLACE, "anything()(uint256)").unwrap() == 42
    arguments = 'constructor = "(uint256)"\narguments = [7]'
    built = make_agent(paper=f'{CONTRACT}creationCode = "0x{CONSTRUCTOR}"\n{arguments}')
    assert built.evm.read(BASE, PLACE, "anything()(uint256)").unwrap() == 7
    eth, me = built.evm.web3(BASE).eth, built.sessionWalletAddress
    assert eth.get_storage_at(PLACE, 1)[12:].hex() == me[2:].lower()
    assert eth.get_transaction_count(me) == 0


def test_the_balance_of_a_foreign_token_is_found_or_refused(make_agent):
    for code, works in [(GETTER, True), ("5f546002025f5260205ff3", False)]:
        agent = make_agent(paper=f'{CONTRACT}code = "0x{code}"')
        chain = agent.job.runtime.chain(BASE)
        if works:
            chain.set_paper_balance(FRIEND, chain.asset(PLACE), 9)
            assert agent.evm.read(BASE, PLACE, "balanceOf(address)(uint256)", FRIEND).unwrap() == 9
        else:
            with pytest.raises(AgentError, match="cannot be set"):
                chain.set_paper_balance(FRIEND, chain.asset(PLACE), 9)


def test_a_plugin_places_a_token_and_replaces_none(make_agent):
    agent = make_agent()
    for address in (PLACE, NETWORKS[BASE].addresses["USDC"]):
        place_token(agent.job.runtime.services("other"), BASE, address, "NEW", 2)
    calls = [(BASE, each, "symbol()(string)") for each in (PLACE, "USDC")]
    assert agent.evm.read_many(calls).unwrap() == ["NEW", "USDC"]


@pytest.mark.parametrize(
    ("paper", "words"),
    [
        ("[evm]\ntokns = []", "Did you mean 'tokens'"),
        (TOKEN.replace("decimals = 8", ""), "evm.tokens[0].decimals is required"),
        (TOKEN.replace("decimals = 8", "decimals = true"), "evm.tokens[0].decimals"),
        (TOKEN.replace(BASE, "base"), "evm.tokens[0]: The network 'base'"),
        (TOKEN.replace("4ed4E", "4ed4e"), "checksum"),
        (TOKEN.replace(PLACE, NETWORKS[BASE].wrapper), "the built-in WETH"),
        (TOKEN + TOKEN, "taken by evm.tokens[0]"),
        (CONTRACT, "needs either code"),
        (CONTRACT + 'code = "0x123"', "evm.contracts[0].code must be bytes"),
        (CONTRACT + 'creationCode = "0x5f5ffd"', "constructor of the paper contract"),
        (CONTRACT + 'creationCode = "0x00"', "returned no code"),
        (CONTRACT + 'creationCode = "0x00"\narguments = [1]', "must be a list of 0"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_a_bad_table_is_named(make_agent, paper, words):
    assert words in make_agent(paper=paper).balance(BASE).error_message
