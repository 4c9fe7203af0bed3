"""Bumps and cancellations stay within the allocation and limits of the session that pays."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_sdk.sessions.policies import end_session, release_policy
from agent_sdk_core import Attempt, Change, Leg, Operation, Policy, Reservation, Step, hookimpl
from agent_sdk_core.operations.budget import FOR_GOOD, bookings, moved_account
from agent_sdk_evm.calls import make_call
from agent_sdk_evm.fees import Fees
from agent_sdk_evm.networks import GWEI, NETWORKS
from agent_sdk_evm.offers import Offer, compute_fee_increase
from agent_sdk_wallet.send_kind import SendKind
from tests.support.evm import ETHER, new_address
from tests.support.evm_rig import AMOUNT, SEND, code_of
from tests.support.prices import PriceServer, coin
from tests.support.proxy import Error, answer

NETWORK = "ethereum:8453"
NATIVE = NETWORKS[NETWORK].native
# It covers a transfer at anvil's initial fees, about 63,000 gwei, but not a bump to the spike.
SMALL_ALLOCATION = 10**14
SPIKE_BASE_FEE = 400 * GWEI


class EventRecorder:
    def __init__(self):
        self.stuck_events = []

    @hookimpl
    def on_event(self, event):
        if event.name == "stuck":
            self.stuck_events.append(event)


def format_allocation(wei):
    return [f"{NETWORK}/ETH={wei // ETHER}.{wei % ETHER:018d}"]


@pytest.fixture
def start_rig(make_rig):
    def start(allocation=None, config=None, **options):
        allocate = format_allocation(allocation) if allocation else None
        config = {"BUMP_SECONDS": 1000} | (config or {})
        rig = make_rig(chain_id=8453, allocate=allocate, config=config, **options)
        rig.node.automine(False)
        return rig

    return start


def mine_block(rig, base_fee):
    rig.node.rpc("anvil_setNextBlockBaseFeePerGas", hex(base_fee))
    rig.node.mine()


def start_spike(rig):
    """Raise the base fee above every pooled offer, and let the bump delay pass."""
    mine_block(rig, SPIKE_BASE_FEE)
    rig.clock.skipped += 1000


def get_spent_wei(agent):
    return -agent.job.runtime.road.moved().get(NATIVE.asset, 0)


def get_available_wei(agent):
    return int(agent.balance(NETWORK).unwrap().available)


@pytest.mark.server
def test_bump_over_allocation_is_discarded_with_one_alert(start_rig):
    recorder = EventRecorder()
    rig = start_rig(SMALL_ALLOCATION, plugins={"recorder": recorder})
    sent = rig.pay(wait=False)
    for _ in range(3):
        start_spike(rig)
        assert len(rig.look(sent).step.attempts) == 1
    [event] = recorder.stuck_events
    assert "--allocate ethereum:8453/ETH=" in event.text
    assert len({each["params"][0] for each in rig.proxy.calls(SEND)}) == 1
    rig.until(sent, lambda operation: mine_block(rig, GWEI) or operation.ended)
    assert rig.node.balance(rig.to) == AMOUNT
    assert 100 * ETHER - rig.node.balance(rig.address) <= SMALL_ALLOCATION


@pytest.mark.server
def test_bump_is_reserved_until_final_after_allocation_is_raised(start_rig):
    rig = start_rig(SMALL_ALLOCATION)
    sent = rig.pay(wait=False)
    start_spike(rig)
    assert len(rig.look(sent).step.attempts) == 1
    rig.agent.job.runtime.call_hook(
        "review_session", policy=Policy(tuple(format_allocation(ETHER)))
    )
    bump = rig.until(sent, lambda operation: operation.step.attempts[1:]).step.attempts[1]
    assert get_available_wei(rig.agent) == ETHER - AMOUNT - Offer.of(bump).max_total_fee
    mine_block(rig, SPIKE_BASE_FEE)
    assert rig.ends(sent, "succeeded").reference == bump.reference
    assert get_available_wei(rig.agent) == ETHER - AMOUNT - Offer.of(bump).max_total_fee
    rig.node.mine(100)
    rig.until(sent, lambda operation: not operation.is_watched)
    assert get_available_wei(rig.agent) == rig.node.balance(rig.address) - 99 * ETHER


@pytest.mark.server
@pytest.mark.parametrize(("limit", "attempt_count"), [(5, 1), (50, 2)])
@pytest.mark.parametrize("name", ["per-operation", "per-day"])
def test_bump_counts_toward_usd_limit(start_rig, name, limit, attempt_count):
    with PriceServer() as prices:
        prices.set(coin(NETWORK), 3000)
        rig = start_rig(config={"PRICES_URL": prices.url}, limits=[f"{name}={limit}"])
        sent = rig.pay(wait=False)
        start_spike(rig)
        assert len(rig.look(sent).step.attempts) == attempt_count
        mine_block(rig, GWEI)
        rig.until(sent, lambda operation: mine_block(rig, GWEI) or operation.ended)
        # The bump to the 500 gwei ceiling reserved $31.50, and this asks for $30.
        is_allowed = (name, limit) == ("per-operation", 50)
        assert rig.pay(amount=ETHER // 100, wait=False).success == is_allowed


@pytest.mark.server
@pytest.mark.parametrize(("value", "is_cancelled"), [(1, False), (ETHER, True)])
def test_cancellation_may_use_the_value_that_it_does_not_send(start_rig, value, is_cancelled):
    rig = start_rig(SMALL_ALLOCATION + value)
    sent = rig.pay(amount=value, wait=False)
    start_spike(rig)
    [operation] = rig.road.want([sent.internal_transaction_id], "cancel")
    assert operation.step.attempts[-1].cancels == is_cancelled
    mine_block(rig, SPIKE_BASE_FEE)
    assert rig.look(sent).status == ("cancelled" if is_cancelled else "pending")
    assert get_spent_wei(rig.agent) <= SMALL_ALLOCATION + value


@pytest.mark.server
@pytest.mark.parametrize("allocate", [format_allocation(ETHER), ["all"]], ids=["amount", "all"])
def test_blocked_session_pays_what_the_owner_did_not_reserve(start_rig, allocate):
    rig = start_rig(SMALL_ALLOCATION)
    owner, stuck = rig.agent, rig.pay(wait=False)
    start_spike(rig)
    rig.agent = payer = rig.new_session(name="payer", allocate=allocate)
    # Its first job followed the operation, but nothing of its own was blocked.
    [first] = payer.job.runtime.journal.load(stuck.internal_transaction_id).step.attempts
    blocked = rig.pay(to=new_address(), wait=False)
    rig.next_job()
    mine_block(rig, SPIKE_BASE_FEE)
    rig.ends(blocked, "succeeded")
    payer, rig.agent = rig.agent, owner
    rig.ends(stuck, "succeeded")
    assert get_spent_wei(owner) == AMOUNT + Offer.of(first).max_total_fee <= SMALL_ALLOCATION
    total_spent = 100 * ETHER - rig.node.balance(rig.address)
    assert get_spent_wei(owner) + get_spent_wei(payer) == total_spent
    if allocate != ["all"]:
        rig.node.mine(100)
        rig.until(stuck, lambda operation: not operation.is_watched)
        rig.agent = payer
        rig.until(blocked, lambda operation: not operation.is_watched)
        assert get_available_wei(payer) == ETHER - get_spent_wei(payer)


@pytest.mark.server
def test_session_that_waits_for_a_lock_pays_for_the_bump(start_rig, monkeypatch):
    plan_send = SendKind.plan
    monkeypatch.setattr(SendKind, "plan", lambda *args: replace(plan_send(*args), lock="shared"))
    rig = start_rig(SMALL_ALLOCATION)
    stuck = rig.pay(wait=False)
    start_spike(rig)
    rig.agent = rig.new_session(name="payer", allocate=format_allocation(ETHER))
    assert code_of(rig.pay(to=new_address(), timeout=10)) == "busy"
    _, bump = rig.agent.job.runtime.journal.load(stuck.internal_transaction_id).step.attempts
    assert bump.fee_increase.session_id == rig.agent.sessionId


@pytest.mark.server
@pytest.mark.parametrize("owner_allocation", [None, ETHER], ids=["all", "stopped"])
def test_bump_does_not_spend_another_sessions_allocation(start_rig, owner_allocation):
    rig = start_rig(owner_allocation)
    sent = rig.pay(wait=False)
    if owner_allocation:
        end_session(rig.agent.home, rig.agent.job.runtime)
        release_policy(rig.agent.home, rig.agent.job.runtime)
    rig.new_session(name="other", allocate=format_allocation(100 * ETHER - SMALL_ALLOCATION))
    start_spike(rig)
    assert len(rig.look(sent).step.attempts) == 1
    rig.node.set_balance(rig.address, 101 * ETHER)
    rig.until(sent, lambda operation: len(operation.step.attempts) == 2)


@pytest.mark.server
def test_refused_attempt_stays_reserved_when_signed_again_for_less(start_rig):
    rig = start_rig(ETHER)
    mine_block(rig, 100 * GWEI)
    rig.proxy.inject(answer(SEND, Error("insufficient funds")))
    assert code_of(rig.pay(key="rent", wait=False)) == "insufficient_funds"
    mine_block(rig, GWEI)
    first, second = map(Offer.of, rig.look(rig.pay(key="rent", wait=False)).step.attempts)
    assert second.max_total_fee < first.max_total_fee
    assert get_available_wei(rig.agent) == ETHER - AMOUNT - first.max_total_fee


def build_attempt(fee, **fields):
    notes = {"gas": 1, "max_fee": fee, "tip": 0, "anchor": "", "surcharge": 0}
    return Attempt(reference="", payload="", signed_at=0, notes=notes, **fields)


def build_operation(value, *attempts):
    identifiers = dict.fromkeys(("id", "kind", "job_id", "fingerprint", "batch"), "")
    step = Step("send", NETWORK, make_call("recipient", value=value), True, "pending", attempts)
    fee = Offer.of(attempts[0]).max_total_fee
    held = Reservation(account="1", amount=value + fee, cap=0, asset=NATIVE.asset, max_fee=fee)
    return Operation(
        **identifiers | {"version": 1, "state": {}, "session_id": 1, "created_at": 0},
        network=NETWORK,
        wallet="wallet",
        steps=(step,),
        reservations=(held,),
    )


def build_offer(fee):
    return Offer(1, Fees(fee, 0), "", 0)


def test_unreserved_bump_from_first_release_does_not_count_as_reserved():
    old_attempts = [build_attempt(10), build_attempt(50)]
    for attempt in old_attempts:
        del attempt.notes["surcharge"]
    leg = Leg(build_operation(0, *old_attempts), 0)
    assert compute_fee_increase(leg, build_offer(60), NATIVE.asset, cancels=False).amount == 50


amounts = st.integers(1, 100)


@given(amounts, amounts, st.lists(st.tuples(amounts, st.booleans(), st.integers(1, 3))), st.data())
def test_no_session_pays_more_than_it_reserved(value, first_fee, replacements, data):
    operation = build_operation(value, build_attempt(first_fee))
    for fee, cancels, payer in replacements:
        increase = compute_fee_increase(
            Leg(operation, 0), build_offer(fee), NATIVE.asset, cancels=cancels
        )
        if increase:
            amount = increase.net_amount
            held = Reservation(
                account=str(payer), amount=amount, cap=0, asset=NATIVE.asset, max_fee=amount
            )
            increase = replace(increase, session_id=payer, reservations=(held,))
        attempt = build_attempt(fee, cancels=cancels, fee_increase=increase)
        operation = operation.with_step(
            0, replace(operation.step, attempts=(*operation.step.attempts, attempt))
        )
    reserved = bookings(operation)
    mined = data.draw(st.sampled_from(operation.step.attempts))
    fee = data.draw(st.integers(0, Offer.of(mined).max_total_fee))
    status = "cancelled" if mined.cancels else data.draw(st.sampled_from(["succeeded", "failed"]))
    sent_value = value if status == "succeeded" else 0
    fields = {"token": NATIVE, "direction": "out", "sender": "", "recipient": "", "reference": ""}
    changes = (
        Change(amount=sent_value, timestamp=0, **fields),
        Change(amount=fee, timestamp=0, is_gas=True, **fields),
    )
    postings = bookings(
        operation.with_step(0, replace(operation.step, status=status, changes=changes))
    )
    paid = {payer: -postings[moved_account(payer, NATIVE.asset), FOR_GOOD] for payer in (1, 2, 3)}
    assert sum(paid.values()) == sent_value + fee
    for payer, amount in paid.items():
        account = str(payer), FOR_GOOD
        assert amount <= reserved[account]
        # Until the outcome is final, a reorg can mine any attempt at its maximum fee.
        assert postings[account] == reserved[account] - amount
