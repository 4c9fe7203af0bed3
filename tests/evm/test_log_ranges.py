"""`scan_logs` returns every log once, whatever range the endpoint allows."""

from dataclasses import replace

import pytest

from agent_sdk_core import ServiceError
from agent_sdk_evm.log_ranges import scan_logs
from tests.support.echo_node import EchoNode
from tests.support.providers import PROFILES, Provider
from tests.support.proxy import Error, Reply, answer, page
from tests.support.toy_venue import SkippingClock

HEAD = 30_000
FILTERS = [{"topics": ["even"]}, {"topics": ["any"]}]
# Sparse at first, and then one in each block.
LOG_BLOCKS = [*range(1, HEAD - 200, 997), *range(HEAD - 200, HEAD + 1)]


class LogNode(EchoNode):
    """A chain of `HEAD` blocks. `limit_results` may replace a list of logs with an `Error`."""

    limit_results = staticmethod(lambda logs: logs)

    def _echo(self, body):
        if isinstance(body, list):
            return Reply.of([self._echo(call).json() for call in body])
        result = {"eth_chainId": "0x1", "eth_blockNumber": hex(HEAD)}.get(body["method"])
        if body["method"] == "eth_getLogs":
            result = self.limit_results(self._find_logs(**body["params"][0]))
        item = {"error": vars(result)} if isinstance(result, Error) else {"result": result}
        return Reply.of({"id": body["id"], **item})

    def _find_logs(self, fromBlock, toBlock, topics):
        return [
            {"blockNumber": hex(block), "logIndex": "0x0", "transactionHash": hex(block)}
            for block in LOG_BLOCKS
            if int(fromBlock, 16) <= block <= int(toBlock, 16)
            if topics == ["any"] or block % 2 == 0
        ]


@pytest.fixture
def server():
    with LogNode() as server:
        yield server


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture
def connect(make_agent, clock):
    def connect(*servers):
        config = {"RPC_1": ",".join(server.url for server in servers)}
        agent = make_agent("live", keys=["0x" + "11" * 32], config=config, clock=clock)
        return agent.job.runtime.chain("ethereum:1").node

    return connect


def list_blocks(pages):
    return [int(log["blockNumber"], 16) for page in pages for log in page.logs]


@pytest.mark.parametrize("name", ["proxyd", "alchemy", "avalanche", "publicnode", "drpc"])
def test_provider_limit_is_learned_once(server, connect, clock, name):
    profile = replace(PROFILES[name], state_history_blocks=None)
    server.inject(Provider(profile, clock.monotonic), times=None)
    node, first_block = connect(server), HEAD - 1200 if name == "alchemy" else 0
    pages = list(scan_logs(node, FILTERS, first_block, HEAD + 5000))
    assert list_blocks(pages) == [block for block in LOG_BLOCKS if block >= first_block]
    assert pages[-1].last_block == HEAD
    limit = profile.max_log_range or 10_000
    assert limit / 2 < node.max_log_range <= limit


@pytest.mark.parametrize(
    "message",
    [
        "query returned more than 10000 results. Try with this block range [0x1, 0x2].",
        "logs matched by query exceeds limit of 10000",
        "backend response too large",
    ],
)
def test_result_limit_shrinks_only_dense_ranges(server, connect, message):
    server.limit_results = lambda logs: Error(message) if len(logs) > 30 else logs
    node = connect(server)
    assert list_blocks(scan_logs(node, FILTERS, 0, HEAD)) == LOG_BLOCKS
    assert node.max_log_range == 10_000
    assert len(server.requests) < 70


def test_range_that_overloads_the_gateway_is_shrunk(server, connect):
    def overload(request):
        spans = [call["params"][0] for call in request.calls if call["method"] == "eth_getLogs"]
        is_long = any(int(s["toBlock"], 16) - int(s["fromBlock"], 16) > 3000 for s in spans)
        return page(504)(request) if is_long else None

    server.inject(overload, times=None)
    assert list_blocks(scan_logs(connect(server), FILTERS, 0, HEAD)) == LOG_BLOCKS


def test_scan_resumes_after_the_last_complete_page(server, connect):
    node, pages = connect(server), []
    with pytest.raises(ServiceError):  # noqa: PT012
        for each in scan_logs(node, FILTERS, 0, HEAD):
            pages.append(each)
            server.inject(page(503), times=None)
    server.heal()
    pages += scan_logs(node, FILTERS, pages[-1].last_block + 1, HEAD)
    assert list_blocks(pages) == LOG_BLOCKS


def test_disabled_method_asks_for_another_endpoint(server, connect):
    server.limit_results = lambda _: Error("limit exceeded", -32005)
    with pytest.raises(ServiceError, match=r"block 7: limit exceeded.*RPC_1") as failure:
        next(scan_logs(connect(server), FILTERS, 7, HEAD))
    assert (failure.value.code, failure.value.retryable) == ("logs_unavailable", False)


def test_archive_error_is_not_a_range_error(server, connect):
    server.inject(Provider(PROFILES["publicnode"]), times=None)
    with pytest.raises(ServiceError, match="Archive requests"):
        next(scan_logs(connect(server), FILTERS[:1], 0, HEAD))
    assert len({str(call["params"]) for call in server.calls("eth_getLogs")}) == 1
    with LogNode() as archive:
        assert list_blocks(scan_logs(connect(server, archive), FILTERS, 0, HEAD)) == LOG_BLOCKS


@pytest.mark.parametrize("result", [None, {}, "", [None], [{"blockNumber": None}]])
def test_malformed_result_is_not_an_empty_range(server, connect, result):
    server.inject(answer("eth_getLogs", result), times=None)
    with pytest.raises(ServiceError, match="malformed"):
        next(scan_logs(connect(server), FILTERS, 0, HEAD))


def test_range_is_not_read_from_a_node_that_lacks_its_blocks(server, connect):
    node = connect(server)
    node.saw(HEAD + 10)
    with pytest.raises(ServiceError, match="behind block"):
        next(scan_logs(node, FILTERS, HEAD, HEAD + 10))
