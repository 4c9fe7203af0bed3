"""Every Python example of the reference runs unchanged, in all three ways, and has its effect."""

import re

import pytest
from solders.hash import Hash
from solders.message import MessageV0
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.system_program import transfer
from solders.transaction import VersionedTransaction

from agent_sdk import AgentContext, AgentError
from agent_sdk.agent import load_agent
from agent_sdk.home import Home
from agent_sdk.project import Project
from agent_sdk.sessions import SessionOptions, open_session
from agent_sdk_polymarket.testing import resolve_market
from tests.support.reference import as_program, examples, toml_after

FRIEND = "0x" + "11" * 20
ETHER = 10**18


def moves(agent):
    return [(each.network, each.amount) for each in agent.transactions().unwrap()]


def quick_start(agent, log):
    assert f"Wallet: {agent.sessionWalletAddress}" in log
    assert f"Managing {len(agent.currentPositions)} allocated positions" in log
    assert agent.currentPositions
    assert float(agent.memory.get("last_run").unwrap().value) > 0


def logging(agent, log):
    assert log[0] == "Processing transaction"
    assert log[1].startswith("Key not found")
    assert agent.sessionWalletAddress in log[2]
    assert log[3:] == ["Important message"]


def memory(agent, log):
    assert log == ["Using network: ethereum:42161", "Found 1 keys: ['lastSwapNetwork']"]


def swap(agent, log):
    assert "Swap status: success" in log
    assert ("ethereum:8453", "0.001") in moves(agent)
    assert int(agent.balance("ethereum:137", "USDC.e").unwrap().amount) > 0


def orders(agent, log):
    assert [line.partition(":")[0] for line in log] == ["Order ID", "Price", "Total"]
    assert ("ethereum:137", "5.5") in moves(agent)


def redemption(agent, log):
    assert log == ["Redeemed 1 positions"]


def history(agent, log):
    assert log[:2] == ["Found 1 asset changes", "Outgoing transfers: 1"]
    assert log[2] == f"Total USD value: ${float(agent.price('ethereum:1').unwrap().usd) * 2:.2f}"


def self_send(agent, log):
    [change] = agent.transactions().unwrap()
    assert (change.amount, change.to) == ("0.0001", agent.sessionWalletAddress)
    assert log[0] == f"Transaction sent: {change.transactionHash}"
    assert 10 * ETHER > int(agent.balance("ethereum:1").unwrap().amount) > 9 * ETHER


def solana(agent, log):
    assert log[0].startswith("Transaction: ")
    assert moves(agent) == [("solana", "1")]


def typo(agent, log):
    assert "AttributeError" in log[0]
    assert "memmory" in log[0]


def hello(agent, log):
    assert log == ["Hello from my agent!"]


def all_settings(agent, log):
    assert log == [
        "Settings: {'risk_level': 'medium', 'max_slippage': '0.5'}",
        "Risk level: medium",
    ]


def slippage(agent, log):
    assert log == ["Max slippage: 0.5%"]


# By a phrase that only that example has.
EFFECTS = {
    "last_run": quick_start,
    "Processing transaction": logging,
    "lastSwapNetwork": memory,
    "swidge.quote": swap,
    "market_order": orders,
    "redeem_positions": redemption,
    "agent.transactions()": history,
    "Self-send demo": self_send,
    "hex_transaction": solana,
    "# AttributeError": typo,
    "# Typo - auto-caught": typo,
    "BOILERPLATE": hello,
    "all_settings": all_settings,
    "aggressive strategy": slippage,
}
BY_HAND = "SAMPLE_POSITION"


def example_with(shared, phrase):
    [found] = [each for each in examples(shared) if phrase in each]
    return found


def test_no_example_is_left_out(shared):
    assert {example_with(shared, phrase) for phrase in [*EFFECTS, BY_HAND]} == set(examples(shared))


def solana_payment(address):
    payer = Pubkey.from_string(address)
    pay = transfer({"from_pubkey": payer, "to_pubkey": Pubkey.new_unique(), "lamports": 10**9})
    message = MessageV0.try_compile(payer, [pay], [], Hash.default())
    return bytes(VersionedTransaction.populate(message, [Signature.default()])).hex()


def prepare(shared, effect, agent, program):
    """Give the example what it assumes, and fill its placeholders."""
    if effect is history:
        agent.transfer({"network": "ethereum:1", "to": FRIEND, "amount": 2 * ETHER}).unwrap()
    if effect is redemption:
        token = re.search(r"\d{70,}", example_with(shared, "market_order"))[0]
        agent.platforms.polymarket.market_order({"tokenId": token, "size": 3, "side": "BUY"})
        resolve_market(agent, token)
    if effect is solana:
        return program.replace("010001030a0b...", solana_payment(agent.address("solana")))
    return program


@pytest.mark.parametrize("way", ["python", "command", "handler"])
@pytest.mark.parametrize("phrase", EFFECTS)
def test_example(shared, make_project, cli, phrase, way):
    effect, home = EFFECTS[phrase], Home()
    folder = make_project(manifest=toml_after(shared, "settings.txt", "[settings.risk_level]"))
    open_session(home, Project.at(folder), SessionOptions())
    with AgentContext(sessionId=1) as agent:
        program = prepare(shared, effect, agent, as_program(shared, example_with(shared, phrase)))
    if effect is redemption:
        program = program.replace("run=run", "run=stop")
    (folder / "main.py").write_text(program, encoding="utf-8")

    status = 1 if effect is typo else 0
    if way == "handler":
        answer = load_agent(folder / "main.py").get_handler()({"sessionId": 1}, None)
        assert answer["status"] == ("failed" if status else "succeeded")
    elif way == "python":
        cli(program=["main.py"], cwd=folder, status=status)
    else:
        cli("run", cwd=folder, status=status)

    log = [line.text for line in home.records.logs.read(1, limit=99)]
    with AgentContext(sessionId=1) as agent:
        effect(agent, log)


def test_the_quick_start_stops(shared, make_project, cli):
    folder = make_project(as_program(shared, example_with(shared, "last_run")))
    cli("run", folder)
    assert "Cleaning up resources" in cli("stop", folder).stdout


@pytest.mark.parametrize(
    ("name", "first", "count", "logged"),
    [
        ("error-handling.txt", 'result = agent.memory.get("key")', 8, ["Error: Key not found"]),
        ("agent-interface.txt", 'result = agent.memory.set("key", "value")', 3, []),
    ],
)
def test_the_snippets_outside_a_function(shared, name, first, count, logged):
    lines = (shared / "reference" / name).read_text(encoding="utf-8").splitlines()
    start = lines.index(first)
    with AgentContext(sessionId=1) as agent:
        exec("\n".join(lines[start : start + count]), {"agent": agent})
        assert agent.memory.list().unwrap().count == (0 if logged else 1)
    assert [line.text for line in Home().records.logs.read(1, limit=9)] == logged


def test_the_context_made_by_hand(shared, tmp_path, cli):
    program = example_with(shared, BY_HAND).replace("<your-session-id>", "12")
    program += "\nprint([(each.tokenId, each.currentQty) for each in agent.currentPositions])"
    (tmp_path / "notebook.py").write_text(program.replace("your-wallet-address", FRIEND), "utf-8")
    done = cli(program=["notebook.py"])
    assert "Testing in Jupyter!\nValue: test_value\n" in done.stdout
    assert done.stdout.endswith("36697', '41282044')]\n")
    assert cli("sessions", "--json").json[0]["lastJob"]["status"] == "succeeded"


def test_the_required_assets(shared, make_agent):
    written = toml_after(shared, "agent-interface.txt", "// Requiring 1 SOL")
    with pytest.raises(AgentError, match="starts with #"):
        make_agent(manifest=written)
    manifest = written.replace("//", "#").replace("<chainId>", "8453")
    assert make_agent(manifest=manifest).currentPositions
    with pytest.raises(AgentError, match=r"0\.75 ETH is missing on ethereum:8453"):
        make_agent(manifest=manifest, paper='balances."ethereum:8453".ETH = "0.25"')
