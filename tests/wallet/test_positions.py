"""Positions, their cost, the history, and the commands that show them."""

import csv
import io
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from agent_sdk import AgentContext
from agent_sdk.agent_context import CurrentPosition
from agent_sdk_core import AgentError, Asset, Holding, Token, hookimpl
from agent_sdk_wallet.reports import print_csv

BASE = "ethereum:8453"
USDC = "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"
BOB = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
ON_BASE = f'[[requiredAssets]]\nnetwork = "{BASE}"\naddress = "{USDC}"\nminimumAmount = "1"'
TICKET = Token(Asset(BASE, BOB, "7"), "TICKET", 0, "ERC1155")


def amounts(positions):
    return {each.symbol: int(each.currentQty) for each in positions}


def pay(agent, amount, **more):
    row = {"network": BASE, "to": BOB, "token": "USDC", "amountFormatted": amount}
    return agent.transfer(row | more).unwrap()


def swap(agent, amount, give, take, to=BASE, **options):
    me = agent.sessionWalletAddress
    request = {"from": {"network": BASE, "address": me}, "to": {"network": to, "address": me}}
    quote = agent.swidge.quote(request | {"amount": amount, "fromToken": give, "toToken": take})
    return agent.swidge.execute(quote.unwrap(), **options).unwrap()


class Venue:
    def __init__(self, report):
        self.report = report

    @hookimpl
    def report_positions(self):
        return self.report()


def test_positions_are_those_of_the_jobs_start_whenever_they_are_read(make_agent):
    agent = make_agent(manifest=ON_BASE)
    pay(agent, 10_000)
    assert amounts(agent.currentPositions) == {"ETH": 10**19, "USDC": 10**10}
    assert isinstance(agent.currentPositions[0], CurrentPosition)
    now = agent.get_current_positions().unwrap()
    assert amounts(now.positions) == {"ETH": int(agent.balance(BASE).unwrap().amount)}
    assert (now.hasPendingTxs, now.inFlight) == (False, [])
    assert make_agent(session_id=agent.sessionId).currentPositions == now.positions


def test_positions_cover_the_manifest_the_settings_and_the_history(make_agent):
    agent = make_agent(manifest=ON_BASE, config={"RPC_10": "http://127.0.0.1:1"})
    pay(agent, 1, network="ethereum:137")
    networks = {each.network for each in agent.currentPositions}
    assert networks == {BASE, "ethereum:10", "ethereum:137"}


def test_a_paper_agent_that_names_no_network_sees_its_whole_wallet(make_agent):
    agent = make_agent()
    built_in = agent.job.runtime.family("ethereum").networks
    assert {each.network for each in agent.currentPositions} == set(built_in)


def test_a_venue_adds_holdings_with_fields_of_its_own(make_agent):
    funds = Holding(Token(Asset(BASE, USDC), "USDC", 6, "ERC20"), 5)
    venue = Venue(lambda: [Holding(TICKET, 3, {"raffleMetadata": {"draw": 9}}), funds])
    agent = make_agent(manifest=ON_BASE, plugins={"raffle": venue})
    ticket = agent.currentPositions[-1]
    assert (ticket.tokenId, ticket.currentQty, ticket.raffleMetadata) == ("7", "3", {"draw": 9})
    assert amounts(agent.currentPositions)["USDC"] == 10**10 + 5
    assert agent.balance(BASE, "USDC").unwrap().amount == str(10**10 + 5)


def test_a_failing_venue_gives_an_error_and_no_shorter_list(make_agent):
    agent = make_agent(manifest=ON_BASE, plugins={"raffle": Venue(lambda: TICKET.missing)})
    with pytest.raises(AgentError, match="missing"):
        len(agent.currentPositions)
    assert not agent.get_current_positions()


def test_holdings_given_by_hand_come_back_with_their_cost():
    given = [
        CurrentPosition(network=BASE, assetAddress=USDC, currentQty="25", avgUnitCost="0.99"),
        CurrentPosition(network=BASE, assetAddress=BOB, tokenId="7", currentQty="2"),
    ]
    with AgentContext(sessionId=5, currentPositions=given) as agent:
        found = agent.get_current_positions().unwrap().positions
    assert {(p.assetAddress, p.tokenId, p.currentQty, p.avgUnitCost) for p in found} == {
        (USDC, None, "25", "0.99"),
        (BOB, "7", "2", "0"),
    }


def test_the_unit_cost_is_the_moving_average_of_what_was_paid(make_agent):
    def cost(agent):
        [weth] = [p for p in agent.get_current_positions().unwrap().positions if p.symbol == "WETH"]
        return Decimal(weth.avgUnitCost), Decimal(weth.currentQty).scaleb(-18)

    agent = make_agent(manifest=ON_BASE)
    swap(agent, 3000 * 10**6, "USDC", "WETH")
    agent = make_agent(session_id=agent.sessionId, paper="[prices]\nETH = 1000")
    swap(agent, 1000 * 10**6, "USDC", "WETH")
    average, held = cost(agent)
    assert average == pytest.approx(4000 / held, rel=Decimal("1e-15"))
    [at_start] = [each for each in agent.currentPositions if each.symbol == "WETH"]
    assert 3000 < Decimal(at_start.avgUnitCost) < 3100
    pay(agent, 1, token="WETH")
    assert cost(agent) == (average, held - 1)
    assert {p.avgUnitCost for p in agent.currentPositions if p.symbol != "WETH"} == {"0"}


def test_a_change_has_every_field_as_soon_as_its_send_returns(make_agent):
    agent = make_agent()
    token, native = pay(agent, "12.5"), pay(agent, "0.25", token=None)
    first, second = agent.transactions().unwrap()
    assert first.model_dump(exclude={"timestamp"}) == {
        "network": BASE,
        "transactionHash": token.tx_hash,
        "from_": agent.sessionWalletAddress,
        "to": BOB,
        "amount": "12.5",
        "amountRaw": "12500000",
        "decimals": 6,
        "symbol": "USDC",
        "token": USDC,
        "tokenId": None,
        "tokenType": "ERC20",
        "tokenUsdPrice": "1",
        "direction": "out",
        "operationId": token.operationId,
    }
    assert abs(datetime.now(UTC) - datetime.fromisoformat(first.timestamp)).total_seconds() < 600
    assert (second.transactionHash, second.token, second.tokenType) == (
        native.tx_hash,
        None,
        "native",
    )


def test_the_commands_show_history_and_positions(make_agent, command):
    agent = make_agent(manifest=ON_BASE)
    assert "nothing yet" in command("history").stdout
    sent = pay(agent, "12.5", message='=HYPERLINK("x"),\n\x1b[2J')
    assert sent.tx_hash in command("history").stdout
    assert command("history", "--json").json == [
        each.model_dump() for each in agent.transactions().unwrap()
    ]
    rows = list(csv.DictReader(io.StringIO(command("history", "--csv", "--gas").stdout)))
    [row] = [each for each in rows if each["tokenType"] != "gas"]
    assert len(rows) == 2
    assert (row["from"], row["amount"], row["mode"]) == (
        agent.sessionWalletAddress,
        "12.5",
        "paper",
    )
    assert row["message"] == '\'=HYPERLINK("x"), \\x1b[2J'
    assert "9987.5" in command("positions", "--session", agent.sessionId).stdout
    assert command("positions", "--json").json["hasPendingTxs"] is False


def test_a_tokens_name_stays_text(make_agent, command, capsys):
    holding = Holding(replace(TICKET, symbol="\x1b[31m\nUSDC"), 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "agent_sdk_wallet.positions.holdings_of", lambda *a, **k: {TICKET.asset: holding}
        )
        make_agent(manifest=ON_BASE)
        assert "\\x1b[31m USDC #7" in command("positions").stdout
    print_csv(["symbol"], [[" +1"], ["\t@SUM(A1)"], ["-2"], ["U\u20ae"]])
    assert capsys.readouterr().out.split() == ["symbol", "'+1", "'@SUM(A1)", "'-2", "U\u20ae"]
