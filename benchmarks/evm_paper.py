"""Paper ERC-20 transfers, beside web3.py on eth-tester with the same token and fixed gas."""

import statistics
import time

from web3 import EthereumTesterProvider, Web3

from agent_sdk_evm.paper.tokens import balance_slot, token_contract
from benchmarks.harness import OURS, Report, job, race, run
from tests.support.erc20 import ERC20_ABI

NETWORK = "ethereum:8453"
FRIEND = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
TRANSFERS, ROUNDS = 40, 7


def deploy_token(web3):
    """Paper's token, behind creation code that gives the first account a balance."""
    owner, code = web3.eth.accounts[0], token_contract("USDC", 6).code
    fund = f"63ffffffff7f{balance_slot(owner):064x}55"
    copy = f"61{len(code):04x}8060{len(fund) // 2 + 10:02x}5f395ff3"
    sent = web3.eth.send_transaction({"from": owner, "data": f"0x{fund}{copy}{code.hex()}"})
    return web3.eth.contract(web3.eth.get_transaction_receipt(sent).contractAddress, abi=ERC20_ABI)


def main(report: Report) -> None:
    with job() as agent:
        transfers(report, agent)
    opening = statistics.median(open_session() for _ in range(15))
    report.figure("A new paper session, to its first token balance", opening, "ms")


def open_session():
    started = time.perf_counter()
    with job() as agent:
        assert agent.balance(NETWORK, "USDC").unwrap().amountFormatted == "10000"
        return (time.perf_counter() - started) * 1000


def transfers(report, agent):
    web3 = Web3(EthereumTesterProvider())
    token, options = deploy_token(web3), {"from": web3.eth.accounts[0], "gas": 100_000}

    def ours():
        for _ in range(TRANSFERS):
            agent.transfer(
                {"network": NETWORK, "to": FRIEND, "token": "USDC", "amount": 1}
            ).unwrap()

    def theirs():
        for _ in range(TRANSFERS):
            sent = token.functions.transfer(FRIEND, 1).transact(options)
            assert web3.eth.wait_for_transaction_receipt(sent).status == 1

    times = race({OURS: ours, "web3.py on eth-tester": theirs}, rounds=ROUNDS)
    held = agent.evm.read(NETWORK, "USDC", "balanceOf(address)(uint256)", FRIEND).unwrap()
    assert held == token.functions.balanceOf(FRIEND).call() == TRANSFERS * (ROUNDS + 1)
    report.faster(
        f"{TRANSFERS} paper ERC-20 transfers", times, than="web3.py on eth-tester", target=5
    )


if __name__ == "__main__":
    run(main)
