"""Simulates a call with `eth_simulateV1`, or with `debug_traceCall` where that is absent."""

from typing import Any

from agent_sdk_core import AgentError, Clock, RpcError
from agent_sdk_evm.dialects import call_error, is_transient, quoted
from agent_sdk_evm.pipeline import BatchPipeline, Coroutine
from agent_sdk_evm.traces import extract_logs

# How long a method that the node lacks is skipped. The endpoint may change in the meantime.
UNSUPPORTED_TTL_SECONDS = 300
_TRACER_OPTIONS = {"tracer": "callTracer", "tracerConfig": {"withLog": True}}
# Creation code that emits one empty log: PUSH1 0, PUSH1 0, LOG0.
_LOG_PROBE = "0x60006000a0"


class SimulationError(AgentError):
    """The node cannot simulate the call, and a retry will not change that."""


class Simulator:
    """One network's simulation methods, and which of them its node lacks."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        # By method: when the node reported it unsupported, and its error.
        self._unsupported: dict[str, tuple[float, str]] = {}
        self._is_tracer_verified = False

    def simulate_call(
        self, pipeline: BatchPipeline, message: dict[str, str]
    ) -> Coroutine[list[Any]]:
        """The call's logs, with one for each native transfer.

        Raises a retryable error if the node was unavailable, and otherwise `SimulationError`.
        """
        causes, transient_error = [], None
        methods = {"eth_simulateV1": self._call_simulate, "debug_traceCall": self._call_trace}
        for method, call_method in methods.items():
            reported_at, cause = self._unsupported.get(method, (0, ""))
            if not cause or self._clock.monotonic() - reported_at > UNSUPPORTED_TTL_SECONDS:
                result = yield from call_method(pipeline, message)
                if not isinstance(result, RpcError):
                    return result
                cause = quoted(result)
                if is_transient(result):
                    transient_error = call_error(result)
                elif result.is_unsupported_method or result.http_status in (402, 403):
                    self._unsupported[method] = self._clock.monotonic(), cause
            causes.append(f"{method} ({cause})")
        raise transient_error or SimulationError(" or ".join(causes))

    def _call_simulate(
        self, pipeline: BatchPipeline, message: dict[str, str]
    ) -> Coroutine[list[Any] | RpcError]:
        request = {"blockStateCalls": [{"calls": [message]}], "traceTransfers": True}
        query = pipeline.batch.ask("eth_simulateV1", request, "latest")
        yield
        match query.answer:
            case [{"calls": [{"status": "0x1", "logs": list(logs)}]}]:
                return logs
            case RpcError() as error:
                return error
        return RpcError(0, "the call did not succeed")

    def _call_trace(
        self, pipeline: BatchPipeline, message: dict[str, str]
    ) -> Coroutine[list[Any] | RpcError]:
        # A tracer that ignores `withLog` would show every token transfer as having no effect.
        probes = [] if self._is_tracer_verified else [{"from": message["from"], "data": _LOG_PROBE}]
        queries = [
            pipeline.batch.ask("debug_traceCall", each, "latest", _TRACER_OPTIONS)
            for each in (message, *probes)
        ]
        yield
        trace, *probe_traces = results = [query.answer for query in queries]
        if error := next((each for each in results if isinstance(each, RpcError)), None):
            return error
        if not all(extract_logs(each, include_root_value=False) for each in probe_traces):
            return RpcError(0, "callTracer's withLog is not supported")
        self._is_tracer_verified = True
        logs = extract_logs(trace, include_root_value=True)
        if logs is None or trace.get("error"):
            return RpcError(0, "the call did not succeed")
        return logs
