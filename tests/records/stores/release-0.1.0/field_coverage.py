"""Checks a store against the classes of release 0.1.0, whose names it uses: see generate.py."""

import dataclasses
import json
from collections import defaultdict
from typing import Literal, get_args, get_origin, get_type_hints

from pydantic import BaseModel, TypeAdapter

from agent_sdk.hosting.portfolio import Portfolio
from agent_sdk.records.documents import load
from agent_sdk.records.jobs import JobStatus
from agent_sdk.records.sessions import SessionRecord
from agent_sdk_core import Change, Operation
from agent_sdk_core.operations.model import ENDED, IN_FLIGHT
from agent_sdk_limits.rules import Rules
from agent_sdk_polymarket.exchange import Sighting
from agent_sdk_polymarket.paper_exchange import PaperOrder
from agent_sdk_polymarket.pricing import Terms

# A callable that is never stored.
UNSTORED_FIELDS = {"Reservation.is_outdated"}
# These dicts have no class, so the keys come from the senders' source.
UNTYPED_KEYS = {
    "Attempt.notes": "gas anchor max_fee tip why slot blockhash last_valid cosigned fee rented "
    "route block deadline exchange",
    "Step.notes": "block block_hash seen_at gave_way unwanted status detail at received txs missed "
    "reported since id resent from_block",
    "Step.call": "to data value gas max_fee tip nonce needs mint amount transaction instructions "
    "lookup_tables digest calls",
}
STEP_NAMES = "send sign reset approve swap arrive order deposit simulation relayer:"
ACCOUNT_PREFIXES = """
    moved/ limits/allocation/ limits/approvals/ limits/arrivals/ limits/usd/ limits/pool/
    limits/pool-ended/ limits/pool-open/ limits/pool-unspent/
"""
# By namespace, a part of the scope or key of each type of entry that the source writes.
STATE_KEYS = {
    "(host)": "who",
    "(records)": "moves",
    "(temporal)": "queue told",
    "(unreleased)": "live",
    "alerts": "modes",
    "evm": "funded/ paper/ balance/ nonce/ code/ slot/ block/ transaction/ once/ head revision "
    "fork/ changed/ highest token",
    "limits": "rules allowed claims/",
    "memory": "bindings shared/",
    "polymarket": "account/ builder/ order/ redeemed/ paper/open/ paper/closed/ paper/markets "
    "paper/moved/ paper/shares",
    "solana": "funded/ messages/ mints/ paper/accounts/ paper/credited/ paper/landed/ "
    "paper/revision paper/writer",
    "swidge": "/quote",
    "wallet": "paper_prices prices:",
}


def load_documents(home):
    """By type name and row key, each stored document as an instance of its released class."""
    query = home.records.database.query
    documents = defaultdict(dict)
    for name, class_, sql in [
        ("session", SessionRecord, "SELECT id, document FROM sessions"),
        ("operation", Operation, "SELECT id, document FROM operations"),
        ("change", Change, "SELECT number, document FROM changes"),
        ("portfolio", Portfolio, "SELECT session_id, document FROM portfolios"),
    ]:
        documents[name] = {str(key): load(class_, document) for key, document in query(sql)}
    for scope, key, value in query("SELECT scope, name, value FROM state"):
        if key == b"rules":
            documents["rules"][scope] = load(Rules, value)
        elif key.startswith((b"paper/open/", b"paper/closed/")):
            documents["paper order"][f"{scope} {key.decode()}"] = load(PaperOrder, value)
    with home.detached() as runtime:
        for key, operation in documents["operation"].items():
            documents["kind state"][key] = runtime.kind(operation.kind).state_of(operation)
            if operation.kind == "polymarket.order" and operation.steps:
                documents["order terms"][key] = Terms.model_validate(operation.step.call)
                documents["order observation"][key] = Sighting.model_validate(operation.step.notes)
    return documents


def dump_with_defaults(document):
    return json.loads(TypeAdapter(type(document)).dump_json(document))


def list_fields(class_):
    """By name, each field's type and default. Empty for a class that is no stored record."""
    required = dataclasses.MISSING
    if issubclass(class_, BaseModel):
        return {
            name: (field.annotation, field.get_default(call_default_factory=True))
            for name, field in class_.model_fields.items()
        }
    if dataclasses.is_dataclass(class_):
        defaults = {
            field.name: field.default
            if field.default_factory is required
            else field.default_factory()
            for field in dataclasses.fields(class_)
        }
    else:
        defaults = dict.fromkeys(getattr(class_, "_fields", ()), required)
    return {name: (get_type_hints(class_)[name], default) for name, default in defaults.items()}


def list_literals(annotation):
    annotation = getattr(annotation, "__value__", annotation)
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {value for argument in get_args(annotation) for value in list_literals(argument)}


def collect_values(value, values_by_class):
    if fields := list_fields(type(value)):
        values_by_class[type(value)].append(value)
        children = [getattr(value, name) for name in fields]
    elif isinstance(value, dict):
        children = value.values()
    else:
        children = value if isinstance(value, list | tuple) else ()
    for child in children:
        collect_values(child, values_by_class)


def measure_coverage(home, documents):
    """Whether the store has each field at a non-default value, each literal, key and table."""
    instances_by_class, coverage = defaultdict(list), {}
    collect_values(dict(documents), instances_by_class)
    for class_, instances in instances_by_class.items():
        for name, (annotation, default) in list_fields(class_).items():
            label = f"{class_.__name__}.{name}"
            values = [getattr(instance, name) for instance in instances]
            if label == "SessionRecord.status":
                values = [s for (s,) in home.records.database.query("SELECT status FROM sessions")]
            if label not in UNSTORED_FIELDS:
                is_set = any(value != default and value not in (None, [], ()) for value in values)
                coverage[f"{class_.__module__}: {label}"] = is_set
            for literal in list_literals(annotation):
                coverage[f"{class_.__module__}: {label} = {literal}"] = literal in values
            for key in UNTYPED_KEYS.get(label, "").split():
                coverage[f"{label}[{key}]"] = any(value.get(key) for value in values)
    operations, query = documents["operation"].values(), home.records.database.query
    for status in {*ENDED, *IN_FLIGHT, "suggested", "approved"}:
        coverage[f"Operation.status = {status}"] = any(o.status == status for o in operations)
    for kind in home.plugins.claims("register_operations"):
        coverage[f"kind {kind}"] = any(operation.kind == kind for operation in operations)
    for status in list_literals(JobStatus):
        coverage[f"job {status}"] = bool(query("SELECT 1 FROM jobs WHERE status = ?", status))
    for name in STEP_NAMES.split():
        names = (step.name for operation in operations for step in operation.steps)
        coverage[f"step {name}"] = any(each.startswith(name) for each in names)
    for prefix in ACCOUNT_PREFIXES.split():
        sql = "SELECT 1 FROM accounts WHERE instr(account, ?) = 1 AND amount != '0'"
        coverage[f"account {prefix}"] = bool(query(sql, prefix.encode()))
    for namespace, parts in STATE_KEYS.items():
        for part in parts.split():
            sql = "SELECT 1 FROM state WHERE plugin = ? AND instr(scope || ':' || name, ?)"
            coverage[f"state {namespace} {part}"] = bool(query(sql, namespace, part))
    for table in home.records.database.tables():
        for _, column, *_ in query(f"PRAGMA table_info({table})"):
            sql = f"SELECT 1 FROM {table} WHERE {column} NOT IN (0, '')"
            coverage[f"column {table}.{column}"] = bool(query(sql))
    return coverage
