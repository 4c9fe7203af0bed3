"""`agent.evm`, on paper and live."""

import pytest
from eth_account import Account
from eth_account.messages import encode_defunct, encode_typed_data
from web3.exceptions import ContractLogicError, OffchainLookup

from agent_sdk_core import AgentError, RefusedError, hookimpl
from agent_sdk_evm.abi import Function
from agent_sdk_evm.contracts import place_contract
from agent_sdk_evm.networks import NETWORKS
from tests.support.erc20 import ERC20_ABI
from tests.support.evm import Anvil
from tests.support.proxy import Proxy, answer

BASE = "ethereum:8453"
USDC = NETWORKS[BASE].addresses["USDC"]
FRIEND = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
BALANCE = "balanceOf(address)(uint256)"


@pytest.fixture
def agent(make_agent):
    return make_agent()


def place_echo(agent, end):
    """A contract that ends, by RETURN or REVERT, with its calldata less the first four bytes."""
    code = bytes.fromhex(f"365f5f37600436036004{end}")
    place_contract(agent.job.runtime.services("test"), BASE, FRIEND, code)


def test_read_gives_values_that_go_to_json_and_back(agent):
    place_echo(agent, "f3")
    kinds, values = "(int8,(address,bytes2)[],string)", [-1, [[FRIEND, "0xbeef"]], "é"]
    response = agent.evm.read(BASE, FRIEND, f"echo{kinds}{kinds}", *values)
    assert response.unwrap() == values
    assert type(response).model_validate_json(response.model_dump_json()) == response


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ((BASE, FRIEND, BALANCE, FRIEND), "no_contract", "--fork"),
        ((BASE, USDC, BALANCE, 5), "bad_argument", "args[0]"),
        ((BASE, USDC, "decimals()(uint8,uint8)"), "bad_output", "32 bytes"),
        ((BASE, USDC, "transfer(address,uint)", FRIEND, 2**99), "reverted", "exceeds balance"),
        ((BASE, "ETH", "decimals()"), "bad_address", "agent.balance()"),
        (("solana", USDC, "decimals()"), "unknown_network", "no EVM network"),
    ],
)
def test_a_failed_read_says_why(agent, arguments, code, words):
    response = agent.evm.read(*arguments)
    assert response.error_details["code"] == code
    assert words in response.error_message


def test_read_many_keeps_its_order_across_networks(agent):
    me = agent.sessionWalletAddress
    calls = [
        (BASE, "USDC", BALANCE, me),
        {"network": "ethereum:56", "address": "usdc", "signature": BALANCE, "args": [me]},
        [BASE, "WETH", "symbol()(string)"],
    ]
    assert agent.evm.read_many(calls).unwrap() == [10**10, 10**22, "WETH"]
    assert agent.evm.read_many([]).unwrap() == []
    calls.insert(1, (BASE, USDC, "missing()(bool)"))
    assert "calls[1]" in agent.evm.read_many(calls).error_message
    assert agent.evm.read_many(calls, allow_failure=True).unwrap()[:3] == [10**10, None, 10**22]
    assert not agent.evm.read_many([(BASE, USDC, BALANCE)], allow_failure=True)


def test_encode_raises(agent):
    assert agent.evm.encode("transfer(address,uint256)", FRIEND, "0x10") == (
        f"0xa9059cbb{FRIEND[2:].lower():0>64}{16:064x}"
    )
    with pytest.raises(AgentError, match="never a float"):
        agent.evm.encode("transfer(address,uint256)", FRIEND, 1.5)


def test_web3_code_takes_the_road(agent):
    w3 = agent.evm.web3(BASE)
    usdc = w3.eth.contract(USDC, abi=ERC20_ABI)
    pay = usdc.functions.transfer(FRIEND, 3)
    first = pay.transact({"idempotencyKey": "once"})
    assert pay.transact({"idempotencyKey": "once"}) == first
    assert w3.eth.wait_for_transaction_receipt(first).status == 1
    nonce = w3.eth.get_transaction_count(w3.eth.default_account)
    w3.eth.send_transaction(pay.build_transaction({"nonce": nonce}))
    w3.eth.send_transaction({"to": FRIEND, "value": 5, "gasPrice": w3.eth.gas_price})
    with w3.batch_requests() as batch:
        batch.add(usdc.functions.balanceOf(FRIEND))
        batch.add(w3.eth.get_balance(FRIEND))
        assert batch.execute() == [6, 5]
    assert [change.amountRaw for change in agent.transactions().unwrap()] == ["3", "3", "5"]
    assert w3.is_connected()
    with pytest.raises(ContractLogicError, match="exceeds balance"):
        usdc.functions.transfer(FRIEND, 2**99).call()
    with pytest.raises(AgentError, match="Insufficient balance"):
        usdc.functions.transfer(FRIEND, 2**99).transact()


def test_web3_signs_through_sign_message(agent):
    w3, me = agent.evm.web3(BASE), agent.sessionWalletAddress
    signature = w3.eth.sign(me, text="hello")
    assert Account.recover_message(encode_defunct(text="hello"), signature=signature) == me
    typed = {
        "domain": {"name": "App", "chainId": 8453},
        "types": {"Note": [{"name": "id", "type": "bytes2"}]},
        "primaryType": "Note",
        "message": {"id": b"\1\2"},
    }
    signature = w3.eth.sign_typed_data(me, typed)
    assert Account.recover_message(encode_typed_data(full_message=typed), signature=signature) == me


@pytest.mark.parametrize(
    ("call", "code"),
    [
        (lambda w3: w3.eth.send_raw_transaction(b"\2"), "method_not_allowed"),
        (lambda w3: w3.eth.sign_transaction({"to": FRIEND}), "method_not_allowed"),
        (lambda w3: w3.provider.make_request("anvil_setBalance", []), "method_not_allowed"),
        (lambda w3: w3.eth.send_transaction({"to": FRIEND, "from": FRIEND}), "wrong_wallet"),
        (lambda w3: w3.eth.sign(FRIEND, text="hi"), "wrong_wallet"),
        (lambda w3: w3.eth.sign(w3.eth.default_account, b"\x9c" * 32), "bare_hash"),
        (lambda w3: w3.eth.send_transaction({"data": "0x00"}), "invalid_request"),
        (lambda w3: w3.eth.send_transaction({"to": FRIEND, "vaule": 1}), "invalid_request"),
        (lambda w3: w3.eth.call({"to": FRIEND, "data": "0x00"}), "no_contract"),
    ],
)
def test_web3_has_no_way_round(agent, call, code):
    with pytest.raises(AgentError) as caught:
        call(agent.evm.web3(BASE))
    assert caught.value.code == code


def test_web3_obeys_review_and_manual_execution(make_agent):
    class Refuser:
        @hookimpl
        def review_operation(self):
            raise RefusedError("No.")

    manual = make_agent(execution_mode="manual", manifest='allowedExecutionModes = ["manual"]')
    for agent, code in [(manual, "suggested"), (make_agent(plugins={"no": Refuser()}), "refused")]:
        w3 = agent.evm.web3(BASE)
        with pytest.raises(AgentError) as caught:
            w3.eth.send_transaction({"to": FRIEND, "value": 1})
        assert (caught.value.code, w3.eth.get_balance(FRIEND)) == (code, 0)
    assert len(manual.operations().unwrap()) == 1


def test_a_contract_cannot_make_web3_fetch_a_url(agent):
    place_echo(agent, "fd")
    lookup = Function("OffchainLookup(address,string[],bytes,bytes4,bytes)")
    data = bytes(4) + lookup.encode([FRIEND, ["http://127.0.0.1:9/{data}"], b"", bytes(4), b""])
    with pytest.raises(OffchainLookup):
        agent.evm.web3(BASE).eth.call({"to": FRIEND, "data": data})


@pytest.mark.server
def test_live_reads_share_a_request_and_web3_pays(make_agent):
    with Anvil(chain_id=8453) as node, Proxy(node.url) as proxy:
        key, me = node.wallet(USDC=50)
        agent = make_agent("live", keys=[key], config=node.config(proxy.url))
        assert agent.evm.read_many([(BASE, USDC, BALANCE, me)] * 20).unwrap() == [50] * 20
        assert len(proxy.requests) == 1
        assert agent.evm.read(BASE, FRIEND, BALANCE, me).error_details["code"] == "bad_output"

        w3 = agent.evm.web3(BASE)
        sent = w3.eth.contract(USDC, abi=ERC20_ABI).functions.transfer(FRIEND, 3).transact()
        assert node.balance(FRIEND, "USDC") == 3
        assert agent.transactions().unwrap()[0].transactionHash == sent.to_0x_hex()

        # Polygon's and BSC's blocks have more extra data than web3.py accepts by default.
        block = node.rpc("eth_getBlockByNumber", "latest", False) | {"extraData": "0x" + "00" * 97}
        proxy.inject(answer("eth_getBlockByNumber", block), times=None)
        assert w3.eth.get_block("latest").number == int(block["number"], 16)
