"""Gas limits before and after the Amsterdam fork, on a live node and on paper."""

from datetime import UTC, datetime

import pytest

from agent_sdk_core import Clock
from agent_sdk_evm.gas import GAS_CAP, GasSchedule, compute_gas_limit, get_gas_schedule
from agent_sdk_evm.networks import NETWORKS
from agent_sdk_evm.replies import Block
from tests.support.evm import new_address
from tests.support.evm_rig import AMOUNT
from tests.support.proxy import answer

SEPOLIA_CHAIN_ID = 11155111


def parse_timestamp(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


@pytest.mark.parametrize(
    ("chain_id", "time", "has_access_list", "expected"),
    [
        (1, "2027-01-25T23:59:59", False, GasSchedule.PRE_AMSTERDAM),
        (1, "2027-01-26T09:00", False, GasSchedule.TRANSITION),
        (1, "2027-01-26T09:00", True, GasSchedule.AMSTERDAM),
        (1, "2027-01-27", False, GasSchedule.AMSTERDAM),
        (SEPOLIA_CHAIN_ID, "2027-01-08", False, GasSchedule.AMSTERDAM),
        (8453, "2028-01-01", False, GasSchedule.PRE_AMSTERDAM),
        (8453, "2028-01-01", True, GasSchedule.AMSTERDAM),
    ],
)
def test_schedule_follows_activation_date_or_block_header(
    chain_id, time, has_access_list, expected
):
    header = {"number": 1, "hash": "0x01", "timestamp": parse_timestamp(time)}
    header["blockAccessListHash"] = "0x02" if has_access_list else None
    assert get_gas_schedule(NETWORKS[f"ethereum:{chain_id}"], Block.of(header)) is expected


@pytest.mark.parametrize(
    ("schedule", "runs_code", "estimate", "expected"),
    [
        (GasSchedule.PRE_AMSTERDAM, False, 21_000, 21_000),
        (GasSchedule.PRE_AMSTERDAM, False, 30_000, 80_000),
        (GasSchedule.PRE_AMSTERDAM, True, 40_000, 90_000),
        (GasSchedule.PRE_AMSTERDAM, True, 400_000, 500_000),
        (GasSchedule.PRE_AMSTERDAM, True, GAS_CAP - 1, GAS_CAP),
        (GasSchedule.TRANSITION, False, 21_000, 204_600),
        (GasSchedule.TRANSITION, True, 40_000, 261_840),
        (GasSchedule.TRANSITION, True, GAS_CAP - 1, GAS_CAP),
        (GasSchedule.AMSTERDAM, False, 12_000, 12_000),
        (GasSchedule.AMSTERDAM, False, 21_000, 21_000),
        (GasSchedule.AMSTERDAM, False, 204_600, 255_750),
        (GasSchedule.AMSTERDAM, True, 20_000, 241_840),
        (GasSchedule.AMSTERDAM, True, 16_000_000, 20_000_000),
    ],
)
def test_gas_limit(schedule, runs_code, estimate, expected):
    assert compute_gas_limit(estimate, schedule, runs_code=runs_code) == expected


@pytest.mark.server
def test_live_margin_covers_two_new_slots_and_new_account_needs_no_simulation(make_rig):
    """anvil does not implement Amsterdam, so the proxy supplies its estimates."""
    rig = make_rig(chain_id=SEPOLIA_CHAIN_ID)
    rig.node.set_balance(rig.address, AMOUNT, "USDC")
    rig.proxy.inject(answer("eth_estimateGas", hex(50_000)))
    assert rig.look(rig.pay(token="USDC")).step.attempts[0].notes["gas"] > 50_000 + 2 * 97_920
    rig.proxy.inject(answer("eth_estimateGas", hex(204_600)))
    assert rig.look(rig.pay()).step.attempts[0].notes["gas"] == 255_750
    assert len(rig.proxy.calls("eth_getCode")) == 1
    assert not rig.proxy.calls("eth_simulateV1")


class FixedClock(Clock):
    def __init__(self, time):
        self.timestamp = parse_timestamp(time)

    def now(self):
        return self.timestamp


def measure_paper_gas(agent, network, recipient, token=None):
    request = {"network": network, "to": recipient, "token": token, "amount": 1}
    tx_hash = agent.transfer(request).unwrap().tx_hash
    node = agent.job.runtime.chain(network).node
    balance_change = -agent.job.runtime.road.moved()[agent.job.runtime.chain(network).native.asset]
    assert int(agent.balance(network).unwrap().amount) == 10 * 10**18 - balance_change
    return int(node.batch([("eth_getTransactionReceipt", [tx_hash])])[0]["gasUsed"], 16)


def test_paper_charges_state_gas_from_activation_date(make_agent):
    clock = FixedClock("2027-01-25")
    agent = make_agent(clock=clock)
    assert measure_paper_gas(agent, "ethereum:1", new_address()) == 21_000
    token_gas = measure_paper_gas(agent, "ethereum:1", "0x" + "11" * 20, "USDC")
    for time in ("2027-01-26T12:00", "2027-01-28"):
        clock.timestamp, recipient = parse_timestamp(time), new_address()
        assert measure_paper_gas(agent, "ethereum:1", recipient) == 204_600
        assert measure_paper_gas(agent, "ethereum:1", recipient) == 21_000
    assert measure_paper_gas(agent, "ethereum:1", "0x" + "22" * 20, "USDC") == token_gas + 97_920
    assert measure_paper_gas(agent, "ethereum:8453", recipient) == 21_000


def test_paper_refuses_fixed_gas_limit_that_lacks_state_gas(make_agent):
    agent = make_agent(clock=FixedClock("2027-02-01"))
    request = {"to_address": new_address(), "value": 1, "gas": 21_000}
    result = agent.sign_and_send({"network": "ethereum:1", "request": request})
    assert "out of gas" in result.error_message
