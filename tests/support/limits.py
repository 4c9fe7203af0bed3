"""What the tests of limits and approvals share."""

import re
import shlex

BASE = "ethereum:8453"
BOB = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
EVE = "0x3C44CdDdB6a900fa2b585dd299e03d12FA4293BC"
HUNDRED_USDC = [f"{BASE}/USDC=100", f"{BASE}/ETH=0.1"]


def usdc(amount, to=BOB, **more):
    """The argument of `transfer`."""
    return {"network": BASE, "to": to, "token": "USDC", "amountFormatted": amount} | more


def call(agent, to, signature, *arguments, value=0):
    """Call a contract through `sign_and_send`."""
    request = {"to_address": to, "data": agent.evm.encode(signature, *arguments), "value": value}
    return agent.sign_and_send({"network": BASE, "request": request})


def quote(agent, amount, give="USDC", take="WETH", *, to=BASE, recipient=None):
    request = {
        "from": {"network": BASE, "address": agent.address(BASE)},
        "to": {"network": to, "address": recipient or agent.address(to)},
    }
    return agent.swidge.quote(request | {"amount": amount, "fromToken": give, "toToken": take})


def available(agent, token="USDC", network=BASE):
    return agent.balance(network, token).unwrap().availableFormatted


def held(agent, token="USDC", network=BASE):
    return agent.balance(network, token).unwrap().amountFormatted


def refusal(response):
    """The code of a refusal."""
    assert response.error == "Refused", response
    return response.error_details["code"]


def remedy(response):
    """The arguments of the command that a refusal offers."""
    return shlex.split(re.search(r"run: agent-sdk (.*)$", response.error_message)[1])
