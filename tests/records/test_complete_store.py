"""A store of release 0.1.0 with every field and state loses no value, and continues correctly."""

import hashlib
import json
import re
import sqlite3
import time
from contextlib import closing, contextmanager
from operator import attrgetter, itemgetter

import pytest
from pydantic import TypeAdapter

from agent_sdk import AgentContext
from agent_sdk.home import Home
from agent_sdk.hosting.portfolio import Portfolio
from agent_sdk.jobs import run_job
from agent_sdk.records.documents import load
from agent_sdk.records.sessions import SessionRecord
from agent_sdk_core import Change, Operation
from agent_sdk_limits.rules import Rules
from agent_sdk_polymarket.exchange import Sighting
from agent_sdk_polymarket.paper_exchange import PaperOrder
from agent_sdk_polymarket.pricing import Terms
from tests.records.complete_store import apply_renames, install_store, list_differences
from tests.records.stores.make import as_a_real_node
from tests.support.evm import Anvil, anvil_path
from tests.support.proxy import Proxy, Reply, page
from tests.support.solana_node import SolanaNode
from tests.support.source import collect_field_names, collect_string_literals

BASE, ARBITRUM = "ethereum:8453", "ethereum:42161"
URL_VARIABLES = """
    RPC_1 RPC_137 RPC_8453 RPC_SOLANA LIFI_URL RELAY_URL POLYMARKET_CLOB_URL POLYMARKET_DATA_URL
    POLYMARKET_GAMMA_URL POLYMARKET_GEOBLOCK_URL POLYMARKET_RELAYER_URL
"""


class Store:
    """The installed store. Sessions have the names that the generator gave them."""

    def __init__(self, fixture):
        self.fixture = fixture
        self.time_offset = fixture["time"] - time.time()

    def get_session_id(self, name):
        return self.fixture["session_ids"][name]

    def get_request(self, session_name, key):
        requests = self.fixture["requests"]
        [found] = [
            each for each in requests if (each["session"], each["key"]) == (session_name, key)
        ]
        return found

    def get_payee(self, session_name, key):
        return self.get_request(session_name, key)["request"]["to"]

    def open_job(self, name):
        """Start the session's next job, which first resumes its open operations."""
        session_id = self.get_session_id(name)
        session = self.fixture["documents"]["session"][str(session_id)]["session"]
        return AgentContext(session_id, session["addresses"].get("ethereum"), mode=session["mode"])

    def repeat_request(self, agent, session_name, key):
        """Make the call that the release made with `key`. Returns its data."""
        recorded = self.get_request(session_name, key)
        argument = recorded["request"]
        if recorded["action"] == "swidge.execute":
            argument = agent.swidge.quote(argument).unwrap()
        return attrgetter(recorded["action"])(agent)(argument, idempotency_key=key)


@pytest.fixture(scope="module")
def unavailable_url():
    with Proxy(None) as server:
        server.inject(page(404), times=None)
        yield server.url


@pytest.fixture
def store(request, home_folder, unavailable_url, monkeypatch):
    """On SQLite, unless the test uses `each_database`. The clock reads the time of writing."""
    is_on_postgres = (
        "each_database" in request.fixturenames
        and request.getfixturevalue("each_database") == "postgres"
    )
    database_url = request.getfixturevalue("on_postgres") if is_on_postgres else None
    store = Store(install_store(home_folder, database_url))
    get_real_time = time.time
    monkeypatch.setattr(time, "time", lambda: get_real_time() + store.time_offset)
    for name in URL_VARIABLES.split():
        monkeypatch.setenv(f"AGENT_SDK_{name}", unavailable_url)
    for name, key in store.fixture["keys"].items():
        monkeypatch.setenv(name, key)
    return store


@pytest.fixture
def base_node(store, monkeypatch):
    """Base, as the release left it."""
    with Anvil(chain_id=8453) as node, as_a_real_node(node) as proxy:
        node.rpc("anvil_loadState", "0x" + json.dumps(store.fixture["base_state"]).encode().hex())
        monkeypatch.setenv("AGENT_SDK_RPC_8453", proxy.url)
        yield node


def load_operations(home):
    rows = home.records.database.query("SELECT id, document FROM operations")
    return {operation_id: load(Operation, document) for operation_id, document in rows}


def load_documents(home):
    """By type and row key, each stored document as the current classes load it."""
    query, operations = home.records.database.query, load_operations(home)
    documents = {"operation": operations, "rules": {}, "paper order": {}}
    for name, class_, sql in [
        ("session", SessionRecord, "SELECT id, document FROM sessions"),
        ("change", Change, "SELECT number, document FROM changes"),
        ("portfolio", Portfolio, "SELECT session_id, document FROM portfolios"),
    ]:
        documents[name] = {str(key): load(class_, document) for key, document in query(sql)}
    for scope, key, value in query("SELECT scope, name, value FROM state"):
        if key == b"rules":
            documents["rules"][scope] = TypeAdapter(Rules).validate_json(value)
        elif key.startswith((b"paper/open/", b"paper/closed/")):
            order = PaperOrder.model_validate_json(value)
            documents["paper order"][f"{scope} {key.decode()}"] = order
    with home.detached() as runtime:
        documents["kind state"] = {
            key: runtime.kind(each.kind).state_of(each) for key, each in operations.items()
        }
    orders = {key: each.step for key, each in operations.items() if each.kind == "polymarket.order"}
    documents["order terms"] = {key: Terms.model_validate(s.call) for key, s in orders.items()}
    documents["order observation"] = {
        k: Sighting.model_validate(s.notes) for k, s in orders.items()
    }
    return documents


def dump_with_defaults(documents):
    adapters = {class_: TypeAdapter(class_) for class_ in set(map(type, documents.values()))}
    return {
        key: json.loads(adapters[type(each)].dump_json(each)) for key, each in documents.items()
    }


@contextmanager
def open_view(home, session_id):
    with home.view(home.records.sessions.get(int(session_id))) as runtime:
        yield runtime


def get_payee_balance(agent, payee, network=BASE):
    usdc = agent.token(network, "USDC").unwrap().address
    return agent.evm.read(network, usdc, "balanceOf(address)(uint256)", payee).unwrap()


def wait_for_status(agent, key):
    return agent.operation(key, wait=True, timeout=60).unwrap().status


def test_every_document_loads_with_every_released_value(store, each_database):
    """The released values include defaults, which documents omit."""
    loaded = load_documents(Home())
    differences = []
    for name, documents in store.fixture["documents"].items():
        expected = {key: apply_renames(document, name) for key, document in documents.items()}
        differences += list_differences(expected, dump_with_defaults(loaded[name]), name)
    assert not differences, "\n".join(differences)


def test_every_row_keeps_its_other_columns(store, each_database):
    database = Home().records.database
    with closing(sqlite3.connect(":memory:")) as released:
        released.executescript(store.fixture["sql"])
        tables = released.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        for table in {name for (name,) in tables} - {"schema_migration"}:
            columns = [row[1] for row in released.execute(f"PRAGMA table_info({table})")]
            sql = f"SELECT {', '.join(name for name in columns if name != 'document')} FROM {table}"
            expected, actual = set(released.execute(sql)), set(database.query(sql))
            assert expected
            assert expected - actual == set(), table
            assert table == "state" or actual == expected, table


def test_source_still_names_every_untyped_key_step_and_account(store):
    """Untyped keys load whatever they are called, so only the source shows a rename."""
    literals = collect_string_literals()
    missing = []
    for label in store.fixture["coverage"]:
        if match := re.fullmatch(r"(Attempt|Step)\.(\w+)\[(\w+)\]", label):
            [key] = apply_renames({match[3]: None}, match[2])
            is_named = key in literals or key in collect_field_names()
        elif match := re.fullmatch(r"step (\w+):?|state \S+ /?([\w/]+):?|account (\S+)", label):
            name = match[match.lastindex]
            is_named = any(re.match(rf"/?{name}(/|$|(?<=/))", literal) for literal in literals)
        else:
            continue
        missing += [] if is_named else [label]
    assert missing == []


def test_every_operation_has_its_released_fingerprint(store, each_database):
    home = Home()
    with home.detached() as runtime:
        for key, operation in load_operations(home).items():
            kind = runtime.kind(operation.kind)
            state = kind.state_of(operation)
            identity = [operation.kind, kind.network(state), kind.identity(state)]
            digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
            assert digest == store.fixture["documents"]["operation"][key]["fingerprint"], identity


def test_repeated_request_of_each_paper_kind_replays_its_operation(store, each_database):
    """`polymarket.setup` has no paper side and no key, so only its fingerprint is compared."""
    operations = store.fixture["documents"]["operation"]
    requests = [
        request
        for request in store.fixture["requests"]
        if request["session"] == "paper"
        and operations[request["operation_id"]]["steps"][-1]["status"] == "succeeded"
    ]
    kinds = {operations[request["operation_id"]]["kind"] for request in requests}
    assert {each["kind"] for each in operations.values()} - kinds == {"polymarket.setup"}
    with store.open_job("paper") as agent:
        for request in requests:
            data = store.repeat_request(agent, "paper", request["key"]).unwrap()
            [result] = data if isinstance(data, list) else [data]
            assert (result.replayed, result.operationId) == (True, request["operation_id"])
    assert len(load_operations(Home())) == len(operations)


def test_commands_report_what_the_release_reported(store, each_database, command):
    differences = []
    for line, expected in store.fixture["commands"].items():
        actual = command(*line.split(), "--json").json
        if line.startswith("positions"):
            # Their order follows that of the RPC variables in the environment.
            for output in (expected, actual):
                output["positions"].sort(key=itemgetter("network", "assetAddress"))
        # Listing the sessions ends the killed job, at the time of the command.
        ignored_path = f"sessions/{store.get_session_id('paused') - 1}/lastJob/endedAt"
        differences += list_differences(expected, actual, line[:40], ignored_path)
    assert not differences, "\n".join(differences)


def test_accounts_and_unsettled_sessions_equal_the_releases(store, each_database):
    home, usage = Home(), {}
    for operation in load_operations(home).values():
        with open_view(home, operation.session_id) as runtime:
            usage.setdefault(str(operation.session_id), {}).update(
                {each.account: runtime.road.used(each) for each in operation.reservations}
            )
    assert {key: accounts for key, accounts in usage.items() if accounts} == store.fixture["usage"]
    assert sorted(home.schedules.unsettled()) == store.fixture["unsettled_sessions"]


@pytest.mark.server
def test_balances_and_available_amounts_equal_the_releases(store, each_database, base_node):
    home, balances = Home(), {}
    for session_id, tokens in store.fixture["base_balances"].items():
        with open_view(home, session_id) as runtime:
            agent = AgentContext.of(runtime)
            balances[session_id] = {t: agent.balance(BASE, t).unwrap().model_dump() for t in tokens}
    assert list_differences(store.fixture["base_balances"], balances) == []


def test_limits_continue_from_their_released_totals(store, each_database):
    """The session has used 13 of its 100 USDC, and just over 13 of its 50 USD a day."""
    request = store.get_request("limited", "limited")["request"]

    def try_transfer(**changes):
        with store.open_job("limited") as agent:
            response = agent.transfer(request | changes)
        return response.success or response.error_details["code"]

    assert try_transfer(to=store.get_payee("paper", "rent")) == "address_not_allowed"
    assert [try_transfer(amountFormatted=n) for n in (37, 36)] == ["over_limit", True]
    store.time_offset += 2 * 86400
    assert [try_transfer(amountFormatted=n) for n in (46, 44)] == ["over_limit", True]
    store.time_offset += 2 * 86400
    assert [try_transfer(amountFormatted=n) for n in ("7.01", 7)] == ["over_limit", True]


def test_sessions_keep_their_memory_settings_and_code(store, each_database, command):
    with store.open_job("paper") as agent:
        assert (agent.settings["budget"], agent.memory.get("budget").unwrap().value) == (7, "7")
        assert agent.memory.get_json("clé ✓", shared=True).unwrap().value == {"amount": 2**70}
        agent.memory.delete("budget").unwrap()
    home = Home()
    assert run_job(home, home.records.sessions.get(agent.sessionId)).status == "succeeded"
    assert command("memory", "get", "budget", "--session", agent.sessionId).stdout == "7\n"
    with store.open_job("paused") as agent:
        response = agent.transfer(store.get_request("paper", "native")["request"])
    assert response.error_details["code"] == "paused"


def test_decisions_on_suggestions_hold(store, each_database, command):
    for key in ("suggested", "suggested swap", "suggested order"):
        command("approvals", "approve", store.get_request("manual", key)["operation_id"])
    with store.open_job("manual") as agent:
        assert agent.operations().unwrap() == []
        for key in ("suggested swap", "suggested order"):
            assert wait_for_status(agent, key) == "succeeded"
        assert store.repeat_request(agent, "manual", "rejected").error_details["code"] == "rejected"
        for keys, expected in [
            (["suggested", "approved", "approved and paid"], 7 * 10**6),
            (["rejected", "expired", "cancelled suggestion", "unfunded"], 0),
        ]:
            balances = {
                key: get_payee_balance(agent, store.get_payee("manual", key)) for key in keys
            }
            assert balances == dict.fromkeys(keys, expected)


def test_open_paper_operations_finish_once_and_cancellations_are_carried_out(store, each_database):
    name = "paper open"
    with store.open_job(name) as agent:
        for key in ("unsent", "unconfirmed", "unconfirmed spl", "unsent order"):
            assert wait_for_status(agent, key) == "succeeded", key
            assert store.repeat_request(agent, name, key).unwrap().replayed
        for key in ("send to cancel", "order to cancel"):
            assert wait_for_status(agent, key) == "cancelled", key
        assert agent.transfer(store.fixture["keyless_request"]).unwrap().replayed
        assert [o.idempotencyKey for o in agent.operations().unwrap()] == ["slow bridge", "resting"]
    store.time_offset += 86400
    with store.open_job(name) as agent:
        assert wait_for_status(agent, "slow bridge") == "succeeded"
        for key, expected in [
            ("unsent", 7 * 10**6),
            ("unconfirmed", 7 * 10**6),
            ("send to cancel", 0),
        ]:
            request = store.get_request(name, key)["request"]
            assert get_payee_balance(agent, request["to"], request["network"]) == expected
        assert agent.balance("solana", "USDC").unwrap().amountFormatted == "9993"
        assert agent.balance(ARBITRUM, "USDC").unwrap().amountFormatted.startswith("10099.")
        assert agent.balance(ARBITRUM).unwrap().amountFormatted.startswith("2.99")
        assert agent.balance("ethereum:137", "pUSD").unwrap().amountFormatted.startswith("9990.")


@pytest.mark.server
def test_open_live_transfers_finish_once_and_requested_actions_are_carried_out(
    store, each_database, base_node
):
    for name, expected_status, expected_balance in [
        ("live unsent", "succeeded", 7 * 10**6),
        ("live mined", "succeeded", 7 * 10**6),
        ("live bump", "succeeded", 7 * 10**6),
        ("live cancel", "cancelled", 0),
    ]:
        with store.open_job(name) as agent:
            assert wait_for_status(agent, name) == expected_status, name
            assert not expected_balance or store.repeat_request(agent, name, name).unwrap().replayed
            assert base_node.count(agent.sessionWalletAddress) == 1, name
        assert base_node.balance(store.get_payee(name, name), "USDC") == expected_balance, name
    bumped = load_operations(Home())[store.get_request("live bump", "live bump")["operation_id"]]
    assert len(bumped.step.attempts) == 2


@pytest.mark.server
def test_next_transfer_reuses_the_nonce_that_a_refused_step_released(
    store, each_database, base_node
):
    name, request = "live refused", store.get_request("paper", "native")["request"]
    with store.open_job(name) as agent:
        agent.transfer(request).unwrap()
        assert wait_for_status(agent, name) == "failed"
        assert base_node.count(agent.sessionWalletAddress) == 1
    assert base_node.balance(store.get_payee(name, name), "USDC") == 0


@pytest.mark.server
def test_live_swap_and_bridge_finish_once(store, each_database, base_node, monkeypatch):
    with Proxy(None) as lifi:
        lifi.inject(lambda request: Reply(store.fixture["lifi_status"].encode()), times=None)
        monkeypatch.setenv("AGENT_SDK_LIFI_URL", lifi.url)
        with store.open_job("live bridge") as agent:
            assert wait_for_status(agent, "bridge") == "succeeded"
            history = [(each.network, each.amount) for each in agent.transactions().unwrap()]
            assert history == [("ethereum:1", "100"), (BASE, "99.75")]
        with store.open_job("live lock") as agent:
            assert wait_for_status(agent, "live lock") == "succeeded"
            assert base_node.count(agent.sessionWalletAddress) == 2
            assert base_node.balance(agent.sessionWalletAddress, "USDC") == 900 * 10**6


@pytest.mark.parametrize("block_count", [0, 200], ids=["rebroadcast", "expired"])
def test_live_solana_transfer_finishes_once(store, each_database, block_count, monkeypatch):
    name, key = "live solana", "live sol"
    with SolanaNode() as node:
        node.freeze()
        node._salt = store.fixture["solana"]["salt"].encode()
        node.advance(store.fixture["solana"]["height"] - node.height() + block_count)
        monkeypatch.setenv("AGENT_SDK_RPC_SOLANA", node.url)
        operation_id = store.get_request(name, key)["operation_id"]
        node.fund(store.fixture["documents"]["operation"][operation_id]["wallet"], 10**11)
        with store.open_job(name) as agent:
            assert wait_for_status(agent, key) == "succeeded"
            assert store.repeat_request(agent, name, key).unwrap().replayed
        assert node.balance(store.get_payee(name, key)) == 7 * 10**9


@pytest.mark.server
def test_fork_keeps_the_shadow_sessions_changes(store, monkeypatch):
    with Anvil(chain_id=1) as node:
        monkeypatch.setenv("AGENT_SDK_RPC_1", node.url)
        monkeypatch.setenv("AGENT_SDK_ANVIL", str(anvil_path()))
        with store.open_job("shadow") as agent:
            payee = store.get_payee("shadow", "forked")
            assert get_payee_balance(agent, payee, node.network) == 7 * 10**6
