"""Every name that release 0.1.0 documents still exists. Entries are never renamed or removed."""

import ast
import inspect
import re
import tomllib
from annotationlib import Format, get_annotations
from operator import attrgetter
from pkgutil import resolve_name

import pytest
from temporalio import activity, workflow

from agent_sdk import AgentError
from agent_sdk.home import Home
from agent_sdk.hosting.orders import Order
from agent_sdk.manifest import Manifest
from agent_sdk.mcp.session import client_session
from agent_sdk.mcp.toolbox import Toolbox
from agent_sdk.server.api import router
from agent_sdk.sessions import SessionOptions
from agent_sdk.temporal import activities, workflows
from agent_sdk.testing import Sandbox
from agent_sdk_core import Capability, hookimpl
from agent_sdk_evm.abi import Function
from tests.compatibility.release import FILES, PAGES
from tests.support.paths import ROOT
from tests.support.source import collect_string_literals, parse_sources

# By module: each name, with its members.
EXPORTS = {
    "agent_sdk": {
        "Agent": "run get_handler",
        "AgentContext": "close operation operations clear_suggested_transactions",
        "AgentError": "phrase code retryable",
        "CurrentPosition": "network assetAddress tokenId currentQty avgUnitCost symbol decimals",
        "Response": "success data error error_message error_details unwrap",
    },
    "agent_sdk.agent_context": {"AgentContext": "", "CurrentPosition": ""},
    "agent_sdk.jobs": {"run_job": ""},
    "agent_sdk.testing": {
        "Crash": "",
        "Sandbox": "run stop settle now advance set_price set_settings balance set_balance logs "
        "errors operations approve reject crash lose_reply",
        "make_sandbox": "",
        "sandbox": "",
    },
    "agent_sdk.testing.operations": {"OperationContract": "pay pay_other paid set_up options"},
    "agent_sdk.testing.signers": {"SignerContract": "family options verify"},
    "agent_sdk_core": {
        "AgentError": "",
        "Ask": "state key",
        "Asset": "network address token_id",
        "Attempt": "reference payload signed_at",
        "BaseUnits": "",
        "Capability": "name factory member",
        "Chain": "asset token transfer_call parse_call approval_steps holdings",
        "ChainFamily": "networks open parse_address parse_key format_key signer",
        "Change": "token amount direction sender recipient reference timestamp is_gas usd_price",
        "Command": "name target help",
        "Draft": "effects unsigned skip",
        "Effects": "outflows inflows",
        "Endpoints": "",
        "Exact": "",
        "Flow": "asset amount party trusted",
        "Holding": "token amount metadata",
        "Host": "detached running view job wallet_job",
        "IdempotencyKey": "",
        "JsonRpc": "",
        "Leg": "operation step",
        "MemoryBackend": "get set delete keys compare_and_set",
        "Operation": "id kind state network wallet key summary status step steps changes effects "
        "reference",
        "OperationKind": "state_type version on_paper cancel_on_stop network identity plan "
        "plan_all result sender state_of vet error upgrade",
        "Outcome": "status replayed suggested suggestionId operationId",
        "Plan": "summary steps effects state lock lifetime",
        "Provider": "name factory",
        "RefusedError": "",
        "Report": "status changes final error",
        "Request": "",
        "Reservation": "account amount cap is_outdated",
        "Result": "",
        "Sender": "prepare sign submit check pause",
        "Services": "paper chain address signer family capability call_hook provide on_close",
        "SignerSource": "identify open export_key",
        "State": "get set delete keys compare_and_set items transaction",
        "Step": "name network call signs status attempts changes",
        "Token": "asset symbol decimals standard name",
        "UnavailableError": "",
        "action": "",
        "conceal": "",
        "format_units": "",
        "hookimpl": "",
        "hookspec": "",
        "to_base_units": "",
    },
    "agent_sdk_core.contracts": dict.fromkeys(
        ["Chain", "ChainFamily", "Host", "Journal", "MemoryBackend", "SignerSource", "State"], ""
    ),
    "agent_sdk_core.operations.kind": dict.fromkeys(
        ["Draft", "OperationKind", "Outcome", "Plan", "Report", "Sender"], ""
    ),
    "agent_sdk_evm.abi": {"Function": "encode decode decode_arguments"},
    "agent_sdk_evm.contracts": {"place_contract": "", "place_token": ""},
    "agent_sdk_evm.typed_data": {
        "Schema": "hash_struct",
        "domain_separator": "",
        "hash_typed_data": "",
        "typed_digest": "",
    },
    "agent_sdk_memory.testing": {"MemoryBackendContract": "scope other_client"},
    "agent_sdk_polymarket.testing": dict.fromkeys(
        ["EXAMPLE_TOKEN_ID", "close_market", "resolve_market", "set_book"], ""
    ),
    "agent_sdk_swidge.engine": {
        "Cost": "name token amount usd kind",
        "Deposit": "source target tx_hash reference",
        "Engine": "quote status contracts spenders missing",
        "Offer": "send receive minimum transaction spender costs reference seconds is_atomic",
        "Progress": "status detail txs network token amount",
        "QuoteError": "",
        "Side": "token wallet amount usd",
        "Trade": "source target amount sender recipient slippage max_impact",
    },
    "agent_sdk_swidge.testing": dict.fromkeys(
        ["EngineContract", "failed_bridge", "refunded_bridge", "slow_bridge"], ""
    ),
}
# Parameters in their released order. Those after `*` are keyword-only.
SIGNATURES = {
    "agent_sdk:Agent": "run stop * run_function unwind stop_function unwind_function",
    "agent_sdk:AgentContext": "sessionId sessionWalletAddress currentPositions settings mode",
    "agent_sdk:AgentError": "message * code retryable",
    "agent_sdk.testing:Sandbox": "path * settings balances prices paper allocate limits allow "
    "execution_mode now plugins config",
    "agent_sdk.testing:Sandbox.balance": "self network token owner",
    "agent_sdk.testing:Sandbox.crash": "self at * kind step skip",
    "agent_sdk.testing:Sandbox.lose_reply": "self * delivered kind step skip",
    "agent_sdk.testing:Sandbox.run": "self function * check",
    "agent_sdk.testing:Sandbox.set_balance": "self network token amount owner",
    "agent_sdk.testing:Sandbox.set_price": "self token usd",
    "agent_sdk.testing:Sandbox.stop": "self function * check",
    "agent_sdk_core:Ask": "state key",
    "agent_sdk_core:Asset": "network address token_id",
    "agent_sdk_core:Capability": "name factory member",
    "agent_sdk_core:Effects": "outflows inflows",
    "agent_sdk_core:Flow": "asset amount party * trusted",
    "agent_sdk_core:Report": "status * changes final error",
    "agent_sdk_core:Step": "name network call signs",
    "agent_sdk_evm.contracts:place_contract": "services network address code storage",
    "agent_sdk_evm.contracts:place_token": "services network address symbol decimals",
    "agent_sdk_evm.typed_data:hash_typed_data": "domain types primary_type message",
    "agent_sdk_polymarket.testing:resolve_market": "agent token_id * pays",
    "agent_sdk_polymarket.testing:set_book": "agent token_id * bids asks",
    "agent_sdk_swidge.testing:slow_bridge": "seconds * source target",
}
# Hooks receive their arguments by name.
HOOKS = {
    "on_event": "services event",
    "register_capabilities": "",
    "register_chains": "",
    "register_commands": "",
    "register_hookspecs": "",
    "register_memory_backends": "",
    "register_operations": "",
    "register_signers": "",
    "register_swap_engines": "",
    "report_positions": "services assets",
    "report_prices": "services assets",
    "report_share": "services",
    "review_operation": "services operation",
    "review_session": "services policy",
}
AGENT_MEMBERS = """
    sessionId sessionWalletAddress currentPositions jobId scheduledAt mode executionMode settings
    log address evm.encode evm.web3
"""
SERVICES_MEMBERS = """
    session.id session.uid session.mode session.ledger job.id config state http.request log
    clock.now operations.run operations.run_all
"""
EXTRAS = "evm solana swidge polymarket redis postgres alerts server temporal mcp all"
PLUGINS = "alerts evm limits memory polymarket solana swidge wallet"
ROUTES = """
    GET /versions, GET /sessions, POST /sessions, GET /sessions/ID, PATCH /sessions/ID,
    POST /sessions/ID/pause, POST /sessions/ID/resume, POST /sessions/ID/stop,
    GET /sessions/ID/logs, GET /sessions/ID/jobs, POST /sessions/ID/jobs,
    POST /sessions/ID/jobs/ID/retry, GET /sessions/ID/portfolio, GET /sessions/ID/operations,
    GET /sessions/ID/approvals, POST /sessions/ID/approvals/ID/approve,
    POST /sessions/ID/approvals/ID/reject
"""
MANUAL = "\n".join(PAGES.values())
# tests/product/test_docs.py checks that this page matches the code.
CURRENT_REFERENCE = (ROOT / "docs/reference.md").read_text(encoding="utf-8")


def list_members(target):
    """Attributes, and annotated fields that have no class-level default."""
    bases = inspect.getmro(target) if inspect.isclass(target) else ()
    fields = (name for base in bases for name in get_annotations(base, format=Format.STRING))
    return {*dir(target), *fields}


def list_table_names(header, text=MANUAL):
    """The code spans in the `header` column of each table that has one."""
    names = set()
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        headers, _, *rows = ([c.strip() for c in line.split("|")] for line in table.splitlines())
        if header in headers:
            cells = " ".join(row[headers.index(header)] for row in rows)
            names.update(re.findall("`(.+?)`", cells))
    assert names
    return names


def parse_reference(text):
    """By heading: an action's arguments and fields, or a command's options and choices."""
    sections = re.findall(r"^### (.+)\n((?:(?!##).*\n)*)", text, re.MULTILINE)
    names = {}
    for heading, body in sections:
        if heading.startswith("agent-sdk"):
            code = re.findall(r"(?<![\w-])--?[a-z][a-z-]*|\[[a-z|]+\|[a-z]+\]", body)
        else:
            code = re.findall(r"^(?:`agent\.|Data: ).*", body, re.MULTILINE)
        names[heading] = set(re.findall(r"[\w-]+", " ".join(code)))
    return names


RELEASED_REFERENCE = parse_reference(PAGES["reference.md"])
RELEASED_ACTIONS = [name for name in RELEASED_REFERENCE if not name.startswith("agent-sdk")]


@pytest.mark.parametrize("module", EXPORTS)
def test_module_exports_its_names_and_their_members(module):
    missing_members = [
        f"{name}.{member}"
        for name, members in EXPORTS[module].items()
        for member in set(members.split()) - list_members(resolve_name(f"{module}:{name}"))
    ]
    assert missing_members == []


@pytest.mark.parametrize("path", SIGNATURES)
def test_callable_accepts_its_released_arguments(path):
    positional, _, keywords = (part.split() for part in SIGNATURES[path].partition("*"))
    signature = inspect.signature(resolve_name(path), annotation_format=Format.STRING)
    assert set(keywords) <= set(signature.parameters)
    assert list(signature.bind_partial(*positional).arguments) == positional


def test_every_import_and_module_path_in_the_released_files_resolves():
    text = "\n".join(FILES.values())
    paths = set(re.findall(r"`(agent_sdk\w*(?:\.\w+)+)", MANUAL))
    paths |= {p.replace("/", ".") for p in re.findall(r"`(agent_sdk[\w/]+)\.py`", MANUAL)}
    imports = re.findall(
        r"^ *from (agent_sdk[\w.]*) import (\([^)]*\)|[\w, ]+)", text, re.MULTILINE
    )
    paths |= {
        f"{module}:{name}"
        for module, names in imports
        if not module.startswith(("agent_sdk_vault", "agent_sdk_myvenue"))
        for name in re.findall(r"\w+", names)
    }
    assert {"agent_sdk.jobs.run_job", "agent_sdk_core.contracts", "agent_sdk_core:Flow"} <= paths
    for path in paths:
        resolve_name(path)


def test_agent_and_services_have_their_members():
    class Plugin:
        @hookimpl
        def register_capabilities(self):
            return [Capability("services", lambda services: services)]

    with Sandbox(plugins={"probe": Plugin()}) as sandbox:
        attrgetter(*AGENT_MEMBERS.split(), *RELEASED_ACTIONS)(sandbox.agent)
        attrgetter(*SERVICES_MEMBERS.split())(sandbox.agent.services)
    assert Function("decimals()").selector == bytes.fromhex("313ce567")
    assert AgentError("message", tx_hash="0x1").facts == {"tx_hash": "0x1"}


def test_hooks_have_their_parameters():
    specifications = {
        node.name: {argument.arg for argument in node.args.args}
        for tree in parse_sources()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
        and any("hookspec" in ast.unparse(decorator) for decorator in node.decorator_list)
    }
    assert [h for h, names in HOOKS.items() if set(names.split()) - specifications[h]] == []


def test_reference_keeps_every_action_argument_field_command_and_option():
    current = parse_reference(CURRENT_REFERENCE)
    assert {"amountFormatted", "timeout", "tx_hash"} <= RELEASED_REFERENCE["transfer"]
    assert {"--session", "bump"} <= RELEASED_REFERENCE["agent-sdk operations"]
    removed = {key: names - current[key] for key, names in RELEASED_REFERENCE.items()}
    assert {heading: names for heading, names in removed.items() if names} == {}


@pytest.mark.parametrize("header", ["Code", "Phrase", "Point", "Series"])
def test_error_codes_phrases_crash_points_and_metrics_are_in_the_source(header):
    # prometheus-client appends "_total" to the name of a counter.
    names = {name.removesuffix("_total") for name in list_table_names(header)}
    assert names - {text.removesuffix("_total") for text in collect_string_literals()} == set()


def test_memory_reads_the_optional_connections_attribute_of_a_backend():
    assert "connections" in collect_string_literals("agent_sdk_memory")


def test_reference_keeps_every_variable():
    expected = list_table_names("Name", PAGES["reference.md"])
    assert expected - list_table_names("Name", CURRENT_REFERENCE) == set()


def test_manifest_keys_exist():
    keys = list_table_names("Key", PAGES["manifest.md"])
    assert keys - set(Manifest.model_fields) == set()


def test_extras_and_entry_points_exist():
    """Entry point names also prefix the stored state and fill AGENT_SDK_DISABLE_PLUGINS."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert set(EXTRAS.split()) <= set(project["optional-dependencies"])
    assert set(PLUGINS.split()) <= set(project["entry-points"]["agent_sdk"])


def test_http_routes_exist():
    for method, path in map(str.split, ROUTES.split(",")):
        matches = [route for route in router.routes if route.path_regex.match(f"/api{path}")]
        assert any(method in route.methods for route in matches), (method, path)


def test_mcp_tools_exist():
    home = Home()
    session = client_session(home, "mcp", SessionOptions(), session_id=None, new=False)
    expected = {path.removeprefix("platforms.").replace(".", "_") for path in RELEASED_ACTIONS}
    assert (expected | {"session_info"}) - set(Toolbox(home, *session).tools) == set()


def test_temporal_names_and_payload_fields_are_unchanged():
    """Temporal's schedules and histories store them."""
    classes = [c for module in (workflows, activities) for c in vars(module).values()]
    classes = [each for each in classes if inspect.isclass(each)]
    methods = [method for each in classes for method in vars(each).values() if callable(method)]
    definitions = [
        *map(workflow._Definition.from_class, classes),
        *map(activity._Definition.from_callable, methods),
    ]
    names = {definition.name for definition in definitions if definition}
    assert {"RunSlot", "RunOrder", "run_slot", "run_order"} <= names
    assert {"session_id", "command", "job_id", "scheduled_at", "unwind"} <= list_members(Order)
    assert {"status", "wait"} <= list_members(workflows.Turn)
    assert Order.for_slot(3, 0).job_id == "job_3_19700101T000000Z"
