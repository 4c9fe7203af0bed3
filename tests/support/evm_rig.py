"""A live session on its own anvil, behind a proxy, for the sender's tests."""

import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from agent_sdk.adoption import adopt_wallet
from agent_sdk_core import Clock
from agent_sdk_evm.calldata import encode, selector
from tests.support.evm import ETHER, Anvil, new_address, wait_until
from tests.support.proxy import Proxy

SEND = "eth_sendRawTransaction"
RECEIPT = "eth_getTransactionReceipt"
AMOUNT = 12_345
# In the fast clock's seconds.
PATIENT, BRIEF = 1_200, 1


class FastClock(Clock):
    """Twenty seconds pass in one, so that resends and retries come soon."""

    def __init__(self):
        self._start, self.skipped = time.time(), 0

    def now(self):
        return self._start + 20 * (time.time() - self._start) + self.skipped

    def monotonic(self):
        return self.now()

    def sleep(self, seconds):
        time.sleep(seconds / 20)


class Rig:
    """`agent` is the running job. `pay` pays `AMOUNT` to `to`."""

    def __init__(self, make_agent, node, proxy, **options):
        self.node, self.proxy, self.clock = node, proxy, FastClock()
        self.network, self.to = node.network, new_address()
        self.key, self.address = node.wallet()
        self._make_agent = make_agent
        # Only a test that is about bumps gets any.
        config = node.config(proxy.url) | {"BUMP_SECONDS": 10**6} | options.pop("config", {})
        self._options = {"keys": [self.key], "config": config, "clock": self.clock} | options
        self.agent = self.new_session()

    def new_session(self, **options):
        return self._make_agent("live", **self._options | options)

    def next_job(self, previous="succeeded", **config):
        self.agent = self._make_agent(
            session_id=self.agent.sessionId, previous=previous, clock=self.clock, config=config
        )

    @property
    def chain(self):
        return self.agent.job.runtime.chain(self.network)

    @property
    def road(self):
        return self.agent.job.runtime.road

    def pay(self, *, to=None, amount=AMOUNT, token=None, key=None, timeout=PATIENT, wait=True):
        request = {"network": self.network, "to": to or self.to, "amount": amount, "token": token}
        return self.agent.transfer(request, wait=wait, timeout=timeout, idempotency_key=key)

    def send(self, to, data="0x", *, wait=True, **fields):
        request = {"network": self.network, "request": {"to_address": to, "data": data, **fields}}
        return self.agent.sign_and_send(request, wait=wait, timeout=PATIENT)

    def look(self, result):
        """The operation behind a response, after one look at the chain."""
        return self.road.follow(result.internal_transaction_id)

    def until(self, result, condition):
        """Look at an operation until the condition holds of it."""
        return wait_until(lambda: condition(operation := self.look(result)) and operation)

    def ends(self, result, status):
        operation = self.until(result, lambda each: each.ended)
        assert operation.status == status, operation.failure
        return operation

    def adopt_wallet(self):
        """Accept what the test has sent with `key` directly, as `wallet adopt` does."""
        return adopt_wallet(self.agent.home, self.address, [self.network])

    def gadget(self):
        """The address of a new `evm_gadget.vy`, which holds one ether."""
        code = Path(__file__).with_name("evm_gadget.hex").read_text("ascii").strip()
        address = self.node.place(code)
        self.node.set_balance(address, ETHER)
        return address

    def assert_sound(self, payments):
        """`to` got that many payments, the history agrees, and the next send works."""
        self.proxy.heal()
        self.node.automine(True)
        assert self.pay(to=new_address(), amount=1).unwrap().status == "succeeded"
        wait_until(lambda: not self.agent.operations().unwrap())
        assert self.node.balance(self.to) == payments * AMOUNT
        booked = [each for each in self.agent.transactions().unwrap() if each.to == self.to]
        assert len(booked) == payments
        assert all(self.node.receipt(each.transactionHash)["status"] == "0x1" for each in booked)


def call(signature, *arguments):
    return encode(selector(signature), *arguments)


def code_of(result):
    assert not result.success, result
    return result.error_details["code"]


@pytest.fixture
def make_rig(make_agent):
    """Takes anvil's flags, its `chain_id`, and options of `make_agent`."""
    with ExitStack() as stack:

        def make(*flags, chain_id=1, **options):
            node = stack.enter_context(Anvil(*flags, chain_id=chain_id))
            return Rig(make_agent, node, stack.enter_context(Proxy(node.url)), **options)

        yield make


@pytest.fixture
def rig(make_rig):
    return make_rig()
