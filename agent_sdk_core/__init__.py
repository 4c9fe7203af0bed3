"""The core of agent-sdk. Plugins and the host use these names, and no others."""

from agent_sdk_core.actions import (
    Action,
    ActionSpec,
    ListAction,
    action,
    action_spec,
    action_with,
    list_action,
)
from agent_sdk_core.amounts import (
    MAX_UNITS,
    BaseUnits,
    BaseUnitsOrMax,
    Exact,
    format_units,
    parse_base_units,
    parse_decimal,
    to_base_units,
)
from agent_sdk_core.assets import MULTIPLIER_CACHE_SECONDS, Asset, Change, Holding, Token
from agent_sdk_core.concurrency import at_once
from agent_sdk_core.context import Context, Platforms, actions_of
from agent_sdk_core.contracts import (
    AdoptionReport,
    Chain,
    ChainFamily,
    Entry,
    Host,
    Journal,
    MemoryBackend,
    Signer,
    SignerSource,
    State,
    TransferCosts,
)
from agent_sdk_core.decimal_context import create_decimal_context, isolate_decimal_context
from agent_sdk_core.errors import (
    AgentError,
    ConfigurationError,
    InvalidRequestError,
    OutcomeUnknownError,
    RefusedError,
    TransactionFailedError,
    UnavailableError,
    as_agent_error,
    did_you_mean,
)
from agent_sdk_core.extras import install_hint, missing_libraries
from agent_sdk_core.forking import ForkGuard
from agent_sdk_core.hookspecs import Capability, Command, Event, Provider, hookimpl, hookspec
from agent_sdk_core.models import Moment, Request, Result, check_size, explain, iso_time
from agent_sdk_core.operations.activity import ActivitySource, ReferenceFilter, WalletActivity
from agent_sdk_core.operations.asking import Ask, IdempotencyKey
from agent_sdk_core.operations.effects import Effects, Flow
from agent_sdk_core.operations.importing import import_operations
from agent_sdk_core.operations.kind import Draft, OperationKind, Outcome, Plan, Report, Sender
from agent_sdk_core.operations.model import (
    Attempt,
    FeeIncrease,
    Leg,
    Operation,
    Rejection,
    Reservation,
    Step,
)
from agent_sdk_core.operations.road import Road
from agent_sdk_core.operations.views import OperationInfo, describe
from agent_sdk_core.operations.wallet_history import UnknownActivity, WalletHistory
from agent_sdk_core.paper import fund_paper_wallet
from agent_sdk_core.plugins import Plugins
from agent_sdk_core.positions import CurrentPosition
from agent_sdk_core.redaction import conceal, conceal_url, printable, redact
from agent_sdk_core.response import Response, Status
from agent_sdk_core.runtime import Runtime, family_name
from agent_sdk_core.services import Services
from agent_sdk_core.session import (
    Clock,
    ExecutionMode,
    FrozenDict,
    Job,
    Mode,
    Policy,
    Session,
    Stake,
)
from agent_sdk_core.terminal import print_json, print_table
from agent_sdk_core.transport.chunks import iterate_timed_chunks
from agent_sdk_core.transport.deadline import Timeout, enforce_timeout, get_io_timeout, hold_lock
from agent_sdk_core.transport.diagnostics import Diagnostic, diagnose_batches
from agent_sdk_core.transport.endpoints import Endpoints
from agent_sdk_core.transport.errors import DeadlineExceededError, RateLimitError, ServiceError
from agent_sdk_core.transport.http import Http, Reply
from agent_sdk_core.transport.jsonrpc import JsonRpc, Results
from agent_sdk_core.transport.rate_limit import RateLimit
from agent_sdk_core.transport.retry import retry_while, sleep_before_retry
from agent_sdk_core.transport.rpc_endpoint import Call
from agent_sdk_core.transport.rpc_responses import RpcError

__all__ = [
    "MAX_UNITS",
    "MULTIPLIER_CACHE_SECONDS",
    "Action",
    "ActionSpec",
    "ActivitySource",
    "AdoptionReport",
    "AgentError",
    "Ask",
    "Asset",
    "Attempt",
    "BaseUnits",
    "BaseUnitsOrMax",
    "Call",
    "Capability",
    "Chain",
    "ChainFamily",
    "Change",
    "Clock",
    "Command",
    "ConfigurationError",
    "Context",
    "CurrentPosition",
    "DeadlineExceededError",
    "Diagnostic",
    "Draft",
    "Effects",
    "Endpoints",
    "Entry",
    "Event",
    "Exact",
    "ExecutionMode",
    "FeeIncrease",
    "Flow",
    "ForkGuard",
    "FrozenDict",
    "Holding",
    "Host",
    "Http",
    "IdempotencyKey",
    "InvalidRequestError",
    "Job",
    "Journal",
    "JsonRpc",
    "Leg",
    "ListAction",
    "MemoryBackend",
    "Mode",
    "Moment",
    "Operation",
    "OperationInfo",
    "OperationKind",
    "Outcome",
    "OutcomeUnknownError",
    "Plan",
    "Platforms",
    "Plugins",
    "Policy",
    "Provider",
    "RateLimit",
    "RateLimitError",
    "ReferenceFilter",
    "RefusedError",
    "Rejection",
    "Reply",
    "Report",
    "Request",
    "Reservation",
    "Response",
    "Result",
    "Results",
    "Road",
    "RpcError",
    "Runtime",
    "Sender",
    "ServiceError",
    "Services",
    "Session",
    "Signer",
    "SignerSource",
    "Stake",
    "State",
    "Status",
    "Step",
    "Timeout",
    "Token",
    "TransactionFailedError",
    "TransferCosts",
    "UnavailableError",
    "UnknownActivity",
    "WalletActivity",
    "WalletHistory",
    "action",
    "action_spec",
    "action_with",
    "actions_of",
    "as_agent_error",
    "at_once",
    "check_size",
    "conceal",
    "conceal_url",
    "create_decimal_context",
    "describe",
    "diagnose_batches",
    "did_you_mean",
    "enforce_timeout",
    "explain",
    "family_name",
    "format_units",
    "fund_paper_wallet",
    "get_io_timeout",
    "hold_lock",
    "hookimpl",
    "hookspec",
    "import_operations",
    "install_hint",
    "iso_time",
    "isolate_decimal_context",
    "iterate_timed_chunks",
    "list_action",
    "missing_libraries",
    "parse_base_units",
    "parse_decimal",
    "print_json",
    "print_table",
    "printable",
    "redact",
    "retry_while",
    "sleep_before_retry",
    "to_base_units",
]
