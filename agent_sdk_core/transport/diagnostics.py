"""What `agent-sdk doctor` reports of an endpoint."""

from typing import Literal, NamedTuple

from agent_sdk_core.transport.endpoints import Endpoints
from agent_sdk_core.transport.http import Http
from agent_sdk_core.transport.rpc_endpoint import Call, RpcEndpoint

QUOTA_RESET_SECONDS = 1.1


class Diagnostic(NamedTuple):
    """One line of `doctor`. A "note" is a limitation, and a "problem" stops payments."""

    level: Literal["ok", "note", "problem"]
    text: str


def diagnose_batches(http: Http, endpoints: Endpoints, call: Call) -> list[Diagnostic]:
    """Find the first endpoint's batch size by bisection, with batches of a cheap `call`."""
    endpoint = RpcEndpoint(http, endpoints.setting, endpoints.urls[0])
    accepted_size, rejected_size = 1, endpoint.max_batch_size + 1
    size, is_rate_bound = endpoint.max_batch_size, False
    while size > accepted_size:
        response = endpoint.send_batch([call] * size)
        if response.rate_limited_ids and not response.results:
            # Earlier probes may have used the quota, so only a second rejection counts.
            http.clock.sleep(QUOTA_RESET_SECONDS)
            response = endpoint.send_batch([call] * size)
        if response.results and len(response.results) + len(response.rate_limited_ids) == size:
            accepted_size = size
        else:
            rejected_size, is_rate_bound = size, bool(response.rate_limited_ids)
        size = (accepted_size + rejected_size) // 2
    if accepted_size == endpoint.max_batch_size:
        diagnostics = [Diagnostic("ok", f"It takes batches of {size}, the most that are sent.")]
    elif is_rate_bound:
        text = f"It takes batches of {accepted_size}. Its rate limit rejected larger ones."
        diagnostics = [Diagnostic("note", text)]
    else:
        limit = f"batches of at most {accepted_size}" if accepted_size > 1 else "no batches"
        text = (
            f"It takes {limit}, so payments need more requests. Each job learns that anew, unless "
            f"{endpoints.setting.replace('RPC', 'MAX_BATCH_SIZE', 1)}={accepted_size}."
        )
        diagnostics = [Diagnostic("note", text)]
    if endpoint.has_been_rate_limited:
        text = (
            "It limits the rate of calls. Payments wait for it, so a long list needs a longer "
            "timeout: each row takes about 3 calls."
        )
        diagnostics.append(Diagnostic("note", text))
    return diagnostics
