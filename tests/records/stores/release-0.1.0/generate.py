"""Writes store.json.xz: a store of release 0.1.0 with every field and state, and what that release
reports of it. tests/records/test_complete_store.py opens it with the current code.

The files of this directory run on commit 2719703, and import its modules and its tests' mocks.
Never apply a rename to them. From the repository's root:

    generator=$PWD/tests/records/stores/release-0.1.0/generate.py
    release=$(mktemp -d) && git archive 2719703 | tar -x -C "$release" && cd "$release"
    python3 -c "import dev; dev.node_tools(); dev.environment('dev')"
    PYTHONPATH=. .venv/bin/python "$generator"
"""

import gzip
import json
import lzma
import os
import sqlite3
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path
from unittest import mock

import scenarios
from field_coverage import dump_with_defaults, load_documents, measure_coverage
from harness import Recorder, install_virtual_time, run_command
from live_scenarios import LiveScenarios

from agent_sdk import AgentContext
from agent_sdk.home import Home
from agent_sdk.records.migrate import known_migrations
from tests.support.evm import anvil_path
from tests.support.guard import loopback_guard
from tests.support.polymarket import StandIn
from tests.support.polymarket_chain import Polygon
from tests.support.proxy import Proxy, Reply
from tests.support.swidge_world import World

STORED_DATA_DIRECTORY = "/var/lib/agent-sdk"
SOLANA_SALT = "fixture"


def configure(variables):
    os.environ.update({f"AGENT_SDK_{name}": value for name, value in variables.items()})


def write_store(recorder, data_directory, servers):
    """Returns what the tests need to restore the nodes and services."""
    world = servers.enter_context(World())
    polymarket = servers.enter_context(StandIn(servers.enter_context(Polygon())))
    webhook = servers.enter_context(Proxy(None))
    webhook.inject(lambda request: Reply.of({}), times=None)
    solana_node = world.nodes["solana"]
    solana_node.freeze()
    solana_node._salt = SOLANA_SALT.encode()
    configure(world.config(relay=True) | polymarket.config())
    configure({"HOME": str(data_directory), "PRICES_URL": world.prices.url})
    configure({"ANVIL": str(anvil_path())})
    # With no relayer key, the release creates one and stores it.
    del os.environ["AGENT_SDK_POLYMARKET_RELAYER_KEY"]
    live = LiveScenarios(recorder, world, polymarket)
    live.clear_faults()

    project_directory = scenarios.publish_versions(data_directory)
    scenarios.write_paper_history(recorder)
    scenarios.write_limited_session(recorder)
    with mock.patch.dict(os.environ, AGENT_SDK_NOTIFY_URLS=webhook.url.replace("http", "json")):
        scenarios.write_other_sessions(recorder, project_directory)
    live.write_replacements()
    live.write_swaps()
    live.write_polymarket()
    lifi_status = live.write_bridge_in_flight()
    # These come last, so that their deadlines are still ahead at the recorded time.
    scenarios.write_suggestions(recorder)
    live.write_open_operations()
    scenarios.write_open_paper_operations(recorder)
    scenarios.write_host_records(recorder)
    # True includes the states of past blocks, which the check of a payout reads.
    base_state = bytes.fromhex(world.nodes[scenarios.BASE].rpc("anvil_dumpState", True)[2:])
    return {
        "base_state": json.loads(gzip.decompress(base_state)),
        "solana": {"salt": SOLANA_SALT, "height": solana_node.height()},
        "lifi_status": lifi_status,
    }


def record_commands(session_ids, operations):
    """By command line, the JSON output of commands that only read."""
    commands = ["sessions", "versions", "approvals"]
    for name, session_names in [
        ("operations", ["paper open", "live polymarket"]),
        ("positions", ["paper", "limited", "interactive", "paper open"]),
        ("logs", ["paused", "live replacements"]),
        ("memory list", ["paper", "interactive"]),
        ("memory list --shared", ["paper"]),
    ]:
        commands += [f"{name} --session {session_ids[each]}" for each in session_names]
    for session_id in sorted({each.session_id for each in operations}):
        own = [each for each in operations if each.session_id == session_id]
        commands.append(f"operations --session {session_id} show {' '.join(o.id for o in own)}")
        if any(each.changes for each in own):
            commands.append(f"history --gas --session {session_id}")
    return {command: run_command(*command.split(), "--json") for command in commands}


def record_usage(home, operations):
    """By session id and account, the amount in use."""
    usage = defaultdict(dict)
    for operation in operations:
        with home.view(home.records.sessions.get(operation.session_id)) as runtime:
            for reservation in operation.reservations:
                usage[operation.session_id][reservation.account] = runtime.road.used(reservation)
    return usage


def record_base_balances(home):
    """By session id and token, the balance on Base."""
    balances = {}
    for record in home.records.sessions.all():
        with home.view(record) as runtime:
            agent = AgentContext.of(runtime)
            balances[record.id] = {
                token: agent.balance(scenarios.BASE, token).unwrap().model_dump()
                for token in ("ETH", "USDC")
            }
    return balances


def assert_portable(text, database):
    """Fail if the output, or a blob that it holds as hex, has a local path."""
    blobs = b"".join(
        name + value for name, value in database.query("SELECT name, value FROM state")
    )
    for local_path in (tempfile.gettempdir() + "/", str(Path.cwd())):
        assert local_path not in text, local_path
        assert local_path.encode() not in blobs, local_path


def main():
    assert max(known_migrations()) == "0002_hosting", "Run this on commit 2719703."
    loopback_guard.install(print)
    install_virtual_time()
    for name in [name for name in os.environ if name.startswith("AGENT_SDK_")]:
        del os.environ[name]
    with ExitStack() as servers:
        data_directory = Path(servers.enter_context(tempfile.TemporaryDirectory()))
        recorder = Recorder()
        fixture = write_store(recorder, data_directory, servers)
        with closing(sqlite3.connect(data_directory / "records.db")) as connection:
            fixture["sql"] = "\n".join(connection.iterdump())
        fixture["time"] = time.time()
        configure({"PRICES_URL": "off"})
        home = Home()
        documents = load_documents(home)
        coverage = measure_coverage(home, documents)
        missing = sorted(label for label, is_covered in coverage.items() if not is_covered)
        assert not missing, f"The store lacks {missing}"
        operations = documents["operation"].values()
        fixture |= {
            "coverage": sorted(coverage),
            "keys": {n: key for n, key in os.environ.items() if n.startswith("FIXTURE_KEY_")},
            "session_ids": recorder.session_ids,
            "requests": recorder.requests,
            "keyless_request": scenarios.KEYLESS_REQUEST,
            "documents": {
                name: {key: dump_with_defaults(document) for key, document in rows.items()}
                for name, rows in documents.items()
            },
            "usage": record_usage(home, operations),
            "base_balances": record_base_balances(home),
            "unsettled_sessions": sorted(home.schedules.unsettled()),
            "commands": record_commands(recorder.session_ids, operations),
        }
        text = json.dumps(fixture).replace(str(data_directory), STORED_DATA_DIRECTORY)
        assert_portable(text, home.records.database)
    Path(__file__).with_name("store.json.xz").write_bytes(lzma.compress(text.encode()))
    print(f"{len(operations)} operations cover {len(coverage)} fields, values, keys and columns.")


if __name__ == "__main__":
    main()
