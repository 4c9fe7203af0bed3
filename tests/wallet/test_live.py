"""The wallet's capabilities against anvil."""

from types import SimpleNamespace

import pytest

from agent_sdk_core import AgentError, Provider, SignerSource, hookimpl
from agent_sdk_evm.calldata import topic
from agent_sdk_evm.crypto import KeySigner
from tests.support.evm import ETHER, Anvil, new_address
from tests.support.prices import coin

pytestmark = pytest.mark.server

BASE = "ethereum:8453"


@pytest.fixture(scope="module")
def node():
    with Anvil(chain_id=8453) as running:
        yield running


class Vault(SignerSource):
    """A third party's signer, which gives out no key."""

    def __init__(self, key):
        self._signer = KeySigner(bytes.fromhex(key[2:]))

    def identify(self, reference, families):
        return "ethereum", self._signer.address

    def open(self, reference, family):
        return SimpleNamespace(address=self._signer.address, sign=self._signer.sign)

    @hookimpl
    def register_signers(self):
        return [Provider("vault", lambda services: self)]


def test_a_third_partys_signer_stands_in_for_the_keystore(make_agent, node):
    (key, _), to = node.wallet(), new_address()
    plugins = {"vault": Vault(key)}
    agent = make_agent("live", wallets=["vault:1"], plugins=plugins, config=node.config())
    agent.transfer({"network": BASE, "to": to, "amount": 5}).unwrap()
    assert node.balance(to) == 5


def test_history_positions_and_prices_on_a_chain(make_agent, node, prices):
    (key, me), meme = node.wallet(ETHER), node.place_token("MEME", 9)
    node.set_balance(me, 7 * 10**9, meme)
    prices.set(coin(BASE, meme), "0.25")
    agent = make_agent("live", keys=[key], config=node.config())
    row = {"network": BASE, "to": new_address(), "token": meme.lower(), "amountFormatted": 2}
    agent.transfer(row).unwrap()
    assert prices.requests == []
    [change] = agent.transactions().unwrap()
    assert (change.token, change.amount, change.tokenUsdPrice) == (meme, "2", "0.25")
    at_start = {each.symbol: int(each.currentQty) for each in agent.currentPositions}
    assert at_start == {"ETH": ETHER, "MEME": 7 * 10**9}


def test_a_send_that_landed_unseen_is_undone_once_in_the_positions(make_agent, node):
    key, _ = node.wallet(ETHER)
    agent = make_agent("live", keys=[key], config=node.config())
    node.automine(False)
    agent.transfer({"network": BASE, "to": new_address(), "amount": 10**17}, wait=False).unwrap()
    node.mine()
    node.automine(True)
    assert [each.currentQty for each in agent.currentPositions] == [str(ETHER)]


def test_one_network_that_cannot_be_read_fails_the_whole_list(make_agent, node):
    config = node.config() | {"RPC_10": node.url}
    agent = make_agent("live", keys=[node.wallet()[0]], config=config)
    with pytest.raises(AgentError, match="RPC_10"):
        len(agent.currentPositions)


def test_a_contract_that_only_logs_a_transfer_does_not_fail_the_positions(make_agent, node):
    # It logs Transfer(0, caller, 1) for any call, and returns nothing.
    event = topic("Transfer(address,address,uint256)")[2:]
    spam = node.place(f"0x60015f52335f7f{event}60205fa3")
    agent = make_agent("live", keys=[node.wallet(ETHER)[0]], config=node.config())
    agent.sign_and_send({"network": BASE, "request": {"to_address": spam, "data": "0x01"}}).unwrap()
    assert [each.token for each in agent.transactions().unwrap()] == [spam]
    assert [each.symbol for each in agent.get_current_positions().unwrap().positions] == ["ETH"]
    assert agent.balance(BASE, spam).error_details["code"] == "not_a_token"


@pytest.mark.parametrize("blank", ["", " "])
def test_a_blank_token_is_not_the_native_one(make_agent, node, blank):
    agent, to = make_agent("live", keys=[node.wallet()[0]], config=node.config()), new_address()
    result = agent.transfer({"network": BASE, "to": to, "token": blank, "amountFormatted": "25"})
    assert (node.balance(to), result.error) == (0, "Invalid request")
