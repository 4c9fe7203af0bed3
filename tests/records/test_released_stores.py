"""What a release stored opens whole, and its open operations finish once."""

import json
import operator
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from agent_sdk import AgentContext, approvals
from agent_sdk.home import Home
from agent_sdk.jobs import run_job
from agent_sdk.records.documents import load
from agent_sdk.records.migrate import known_migrations
from agent_sdk_core import Operation
from tests.records.stores.make import PASSWORD, PAYEE, RELEASED_FORMATS, as_a_real_node
from tests.support.evm import Anvil

STORES = sorted(Path(__file__).with_name("stores").glob("[0-9]*"))
PAPER, MANUAL, LIVE = 1, 2, 3


@pytest.fixture(params=STORES, ids=lambda folder: folder.name)
def store(request, home_folder):
    with closing(sqlite3.connect(home_folder / "records.db")) as records:
        records.executescript((request.param / "records.sql").read_text(encoding="utf-8"))
    (home_folder / "wallets").mkdir()
    (request.param / "wallet.json").copy(home_folder / "wallets" / "main.json")
    return request.param


def run_again(number):
    home = Home()
    record = home.records.sessions.get(number)
    assert [line.text for line in home.records.logs.read(number, limit=99)]
    assert run_job(home, record).status == "succeeded"
    address = record.session.addresses.get("ethereum")
    agent = AgentContext(number, address, mode=record.session.mode)
    assert (agent.memory.get("runs").unwrap().value, agent.settings["usdc"]) == ("2", 7)
    return agent


def usdc(agent, network):
    return agent.balance(network, "USDC").unwrap().amountFormatted


def test_each_released_format_and_the_newest_has_a_store():
    assert {each.name for each in STORES} == {*RELEASED_FORMATS, max(known_migrations())}


def test_migrated_schema_equals_a_new_stores(store, tmp_path):
    sql = "SELECT name, sql FROM sqlite_master ORDER BY name"
    expected = Home(config={"HOME": str(tmp_path)}).records.database.query(sql)
    assert Home().records.database.query(sql) == expected, "python -m tests.records.stores.make"


def test_paper_goes_on_where_it_stopped(store):
    with run_again(PAPER) as agent:
        assert agent.operation("bridge", wait=True).unwrap().status == "succeeded"
        assert (usdc(agent, "ethereum:8453"), usdc(agent, "solana")) == ("9893", "9993")
        assert usdc(agent, "ethereum:42161").startswith("10099.")
        assert [each.idempotencyKey for each in agent.operations().unwrap()] == ["bid"]
        assert len(agent.platforms.polymarket.positions().unwrap()) == 1
        # The order's fee reserve was smaller in the release that wrote the first store.
        order_cost = "2.94" if store.name == "0002_hosting" else "2.88"
        assert [each.amount for each in agent.transactions().unwrap()][:3] == ["7", "7", order_cost]


@pytest.mark.parametrize("store", STORES[:1], indirect=True, ids=lambda directory: directory.name)
@pytest.mark.parametrize(
    ("field", "stored", "expected"),
    [
        ("payload", {"amount": 1}, '{"amount": 1}'),
        ("payload", None, "null"),
        ("reference", [7], "[7]"),
        ("notes", [1], {"value": [1]}),
        ("signed_at", "2027-01-08T14:04:01", None),
    ],
)
def test_migration_repairs_a_field_of_the_wrong_type(
    store, home_folder, command, field, stored, expected
):
    with closing(sqlite3.connect(home_folder / "records.db")) as records, records:
        path = "$.steps[0].attempts[0]"
        sql = "UPDATE operations SET document = json_set(document, ?, json(?)) WHERE document -> ?"
        records.execute(f"{sql} IS NOT NULL", [f"{path}.{field}", json.dumps(stored), path])
    assert command("approvals", "--json").json
    rows = Home().records.database.query("SELECT document FROM operations")
    operations = [load(Operation, document) for (document,) in rows]
    signed = [each for each in operations if each.steps[0].attempts]
    assert {each.session_id for each in signed} == {PAPER, LIVE}
    for operation in signed:
        assert getattr(operation.steps[0].attempts[0], field) == (expected or operation.created_at)


@pytest.mark.parametrize("store", STORES[:1], indirect=True, ids=lambda directory: directory.name)
def test_migration_rounds_fractional_amounts_up(store, home_folder):
    def read_amounts(records):
        queries = [
            "SELECT amount FROM accounts ORDER BY ledger, account, bucket",
            "SELECT document -> 'amount' FROM changes ORDER BY number",
            "SELECT document -> '$.reservations[0].amount' FROM operations ORDER BY number",
        ]
        return [records.execute(sql).fetchall() for sql in queries]

    with closing(sqlite3.connect(home_folder / "records.db")) as records:
        expected = read_amounts(records)
        records.executescript("""
            UPDATE accounts SET amount = '6999999.5' WHERE amount = '7000000';
            UPDATE changes SET document = replace(document, ':7000000,', ':6999999.5,');
            UPDATE operations SET document = replace(document, ':7000000,', ':6999999.5,');
        """)
        assert all(map(operator.ne, read_amounts(records), expected, strict=True))
    rows = Home().records.database.query("SELECT document FROM operations")
    assert all(load(Operation, document).id for (document,) in rows)
    with closing(sqlite3.connect(home_folder / "records.db")) as records:
        assert read_amounts(records) == expected


def test_a_suggestion_can_still_be_approved(store):
    with run_again(MANUAL) as agent:
        [held] = agent.operations().unwrap()
    home = Home()
    approvals.decide(home, home.records.sessions.get(MANUAL), held.id, approve=True)
    with AgentContext(MANUAL) as agent:
        assert usdc(agent, "ethereum:8453") == "9993"


@pytest.mark.server
def test_a_live_payment_lands_once_and_the_wallet_still_signs(store, monkeypatch):
    with Anvil(chain_id=8453) as node, as_a_real_node(node) as proxy:
        node.rpc("anvil_loadState", json.loads((store / "chain.json").read_bytes()))
        monkeypatch.setenv("AGENT_SDK_RPC_8453", proxy.url)
        monkeypatch.setenv("AGENT_SDK_PASSWORD", PASSWORD)
        with run_again(LIVE) as agent:
            assert agent.operation("rent", wait=True).unwrap().status == "succeeded"
            request = {"network": node.network, "to": PAYEE, "token": "USDC"}
            too_much = agent.transfer(request | {"amountFormatted": 4})
            assert too_much.error_details["code"] == "over_limit"
            agent.transfer(request | {"amountFormatted": 3}).unwrap()
        assert node.balance(PAYEE, "USDC") == 10**7


@pytest.mark.server
@pytest.mark.parametrize("store", STORES[:1], indirect=True, ids=lambda directory: directory.name)
@pytest.mark.parametrize("is_restored", [False, True])
def test_migration_adopts_a_used_wallet_unless_the_store_is_a_restored_backup(
    store, is_restored, command, monkeypatch
):
    if is_restored:
        command("restore", "--in-place")
        command("resume", "--session", LIVE)
    with Anvil(chain_id=8453) as node, as_a_real_node(node) as proxy:
        node.rpc("anvil_loadState", json.loads((store / "chain.json").read_bytes()))
        monkeypatch.setenv("AGENT_SDK_RPC_8453", proxy.url)
        monkeypatch.setenv("AGENT_SDK_PASSWORD", PASSWORD)
        request = {"network": node.network, "to": PAYEE, "amount": 1}
        with run_again(LIVE) as agent:
            agent.operation("rent", wait=True).unwrap()
            node.rpc("anvil_setNonce", agent.sessionWalletAddress, hex(5))
            assert agent.transfer(request).success is not is_restored
            node.rpc("anvil_setNonce", agent.sessionWalletAddress, hex(9))
            assert agent.transfer(request).error_details["code"] == "journal_behind"
