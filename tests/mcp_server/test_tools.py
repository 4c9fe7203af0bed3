"""The official client against the server, in this process and over stdio."""

import asyncio
import json
import os
import sys
import threading

import jsonschema
import pytest
from mcp import Client, StdioServerParameters, stdio_client

from agent_sdk.home import Home
from agent_sdk.jobs import ActiveJob
from agent_sdk.mcp.server import build_server
from agent_sdk.mcp.session import client_session
from agent_sdk.mcp.toolbox import Toolbox
from agent_sdk.sessions import SessionOptions
from agent_sdk_core import Capability, Policy, Request, action, actions_of, hookimpl
from tests.support.evm import Anvil

pytestmark = pytest.mark.anyio

BASE = "ethereum:8453"
FRIEND = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
PAYMENT = {"network": BASE, "to": FRIEND, "token": "USDC", "amountFormatted": "25"}
SWAP = {
    "from": {"network": BASE},
    "to": {"network": BASE},
    "fromToken": "USDC",
    "amountFormatted": "100",
}


def toolbox(home=None, **options):
    home = home or Home()
    found = client_session(home, "mcp", SessionOptions(**options), session_id=None, new=False)
    return Toolbox(home, *found)


def connect(home=None, **options):
    return Client(build_server(toolbox(home, **options)))


async def data(client, name, /, **arguments):
    result = await client.call_tool(name, arguments)
    assert not result.is_error, result.content
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content["data"]


async def refusal(client, name, /, **arguments):
    result = await client.call_tool(name, arguments)
    assert result.is_error
    return result.structured_content


async def usdc(client):
    return (await data(client, "balance", network=BASE, token="USDC"))["amountFormatted"]


@pytest.mark.server
async def test_over_stdio_it_lists_quotes_executes_and_refuses(child_environment, tmp_path):
    command = StdioServerParameters(
        command=sys.executable, args=["-m", "agent_sdk", "mcp"], env=child_environment()
    )
    strays = []

    async def keep_strays(message):
        strays.append(message)

    with (tmp_path / "stderr").open("w", encoding="utf-8") as errors:
        async with Client(stdio_client(command, errors), message_handler=keep_strays) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            quote = await data(client, "swidge_quote", request=SWAP)
            order = {"quote": quote, "idempotency_key": "swap-1"}
            jsonschema.validate(order, tools["swidge_execute"].input_schema)
            first, again = [await data(client, "swidge_execute", **order) for _ in range(2)]
            assert (first["status"], first["replayed"], again["replayed"]) == ("success", 0, 1)
            assert await usdc(client) == "9900"
            bad = await refusal(client, "swidge_quote", request=SWAP | {"slipage": "1"})
            assert "unknown key 'slipage'. Did you mean 'slippage'?" in bad["error_message"]
    assert strays == []
    logged = (tmp_path / "stderr").read_text(encoding="utf-8")
    assert "PAPER session 1 of mcp" in logged
    assert "Not paid again" in logged


async def test_every_action_is_a_tool_and_each_that_pays_requires_a_key(make_agent):
    actions = actions_of(make_agent())
    async with connect() as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert len(tools) == len(actions) + 1
        keyed = [n for n, t in tools.items() if "idempotency_key" in t.input_schema["properties"]]
        assert {"transfer", "sign_message", "swidge_execute", "polymarket_deposit"} < set(keyed)
        for name, tool in tools.items():
            jsonschema.Draft202012Validator.check_schema(tool.input_schema)
            assert ("idempotency_key" in tool.input_schema["required"]) == (name in keyed)
        for name in keyed:
            refused = await refusal(client, name, request=PAYMENT)
            assert refused["error_details"]["code"] == "missing_idempotency_key"
        assert [n for n in tools if any(w in n for w in ("approv", "export", "update"))] == []


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("transfer", {"request": PAYMENT, "idempotency_key": " "}, "needs a string"),
        ("transfer", {"request": PAYMENT, "idempotency_key": None}, "needs a string"),
        ("swidge_execute", {"quote": ["a", "b"], "idempotency_key": ["k", None]}, "needs a string"),
        (
            "swidge_execute",
            {"quote": "a", "idempotency_key": "k"},
            "No recent call returned a Quote",
        ),
        ("transfer", {"idempotency_key": "k", **PAYMENT}, "request is required"),
        ("transfer", {"request": PAYMENT | {"to": "0x12"}, "idempotency_key": "k"}, "address"),
        ("balance", {"network": BASE, "tokn": "USDC"}, "Did you mean 'token'?"),
        ("evm_read", {"network": BASE, "address": "USDC", "signature": "f()", "args": 1}, "a list"),
        ("balanse", {}, "Did you mean 'balance'?"),
        ("_runtime", {}, "There is no tool"),
    ],
)
def test_a_bad_argument_gets_its_cause(name, arguments, message):
    answer = toolbox().call(name, arguments)
    assert (answer["success"], answer["error"]) == (False, "Invalid request")
    assert message in answer["error_message"]


async def test_quotes_go_by_id_and_lists_answer_row_by_row():
    async with connect() as client:
        ids = [(await data(client, "swidge_quote", request=SWAP))["id"] for _ in range(2)]
        done = await client.call_tool(
            "swidge_execute", {"quote": ids, "idempotency_key": ["a", "b"]}
        )
        assert [each["data"]["status"] for each in done.structured_content["responses"]] == [
            "success"
        ] * 2
        assert await usdc(client) == "9800"


async def test_a_large_integer_stays_exact():
    async with connect() as client:
        me = (await data(client, "session_info"))["addresses"]["ethereum"]
        weth = (await data(client, "token", network=BASE, token="WETH"))["address"]
        wrap = {"to_address": weth, "data": "0xd0e30db0", "value": str(10**18 + 1)}
        request = {"network": BASE, "request": wrap}
        await data(client, "sign_and_send", request=request, idempotency_key="wrap")
        read = {"network": BASE, "address": weth, "signature": "balanceOf(address)(uint256)"}
        assert await data(client, "evm_read", **read, args=[me]) == "1000000000000000001"


async def test_parallel_calls_wait_for_the_lease_and_a_retry_pays_once():
    home = Home()
    async with connect(home) as client:
        other = ActiveJob(Home(), home.records.sessions.get(1), "settle")
        threading.Timer(0.3, other.finish, ["succeeded"]).start()
        calls = [data(client, "transfer", request=PAYMENT, idempotency_key=k) for k in "aabbab"]
        paid = await asyncio.gather(*calls)
        assert sum(not each["replayed"] for each in paid) == 2
        assert await usdc(client) == "9950"
    jobs = home.records.jobs.latest(1, limit=99)
    assert [job.status for job in jobs] == ["succeeded"] * 8


async def test_limits_bind_and_a_stopped_session_says_so(command):
    async with connect(policy=Policy(limits=("per-operation=10",))) as client:
        refused = await refusal(client, "transfer", request=PAYMENT, idempotency_key="k")
        assert refused["error_details"]["code"] == "over_limit"
        command("stop", "--session", 1)
        refused = await refusal(client, "balance", network=BASE)
        assert refused["error_details"]["code"] == "session_ended"


class City(Request):
    name: str


class Weather:
    def __init__(self, services):
        self._services = services

    @action
    def subscribe(self) -> str:
        return self._services.capability("transfer")(PAYMENT).unwrap().status

    @action
    def forecast(self, city: City, /, days: int = 1, **extra) -> list[str]:
        """The sky over a city."""
        return [f"clear over {city.name}"] * days

    @action
    def leak(self) -> dict[str, str]:
        return {"key": os.environ["MCP_TEST_KEY"]}

    @action
    def not_json(self, lock: threading.Event) -> None: ...


class WeatherPlugin:
    @hookimpl
    def register_capabilities(self):
        return [Capability("platforms.weather", Weather)]


def with_weather():
    home = Home()
    home.plugins.add("weather", WeatherPlugin())
    return home


async def test_a_third_partys_action_is_a_tool(capsys):
    async with connect(with_weather()) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        forecast = tools["weather_forecast"]
        assert forecast.description == "The sky over a city."
        assert forecast.input_schema["required"] == ["city"]
        found = await data(client, "weather_forecast", city={"name": "Oslo"}, days=2)
        assert found == ["clear over Oslo"] * 2
    assert "weather.not_json is not offered" in capsys.readouterr().err


def test_an_action_that_takes_no_key_cannot_pay():
    tools = toolbox(with_weather())
    refused = tools.call("weather_subscribe", {})
    assert refused["error_details"]["code"] == "missing_idempotency_key"
    assert tools.call("transfer", {"request": PAYMENT, "idempotency_key": "k"})["success"]
    left = tools.call("balance", {"network": BASE, "token": "USDC"})
    assert left["data"]["amountFormatted"] == "9975"


def test_an_order_is_placed_and_cancelled():
    tools = toolbox()
    market = tools.call("polymarket_market", {"slug_or_id": "example"})["data"]
    bid = {"tokenId": market["outcomes"][0]["tokenId"], "side": "BUY", "shares": 50, "price": "0.1"}
    placed = tools.call("polymarket_limit_order", {"request": bid, "idempotency_key": "bid"})
    order = {"order_id": placed["data"]["orderInfo"]["orderId"]}
    assert tools.call("polymarket_cancel", order)["data"]["orderInfo"]["status"] == "cancelled"


def test_it_never_joins_another_agents_session(make_agent, command):
    refused = command("mcp", "--session", make_agent().sessionId, status=2)
    assert "not 'mcp'" in refused.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [([], "needs an allocation"), (["--allocate", "all", "--new"], "each restart")],
)
def test_live_mode_needs_one_allocation(command, monkeypatch, flags, message):
    monkeypatch.setenv("MCP_TEST_KEY", "0x" + "5a17" * 16)
    refused = command("mcp", "--mode", "live", "--wallet", "env:MCP_TEST_KEY", *flags, status=2)
    assert message in refused.stderr
    assert refused.stdout == ""


@pytest.fixture
def live(monkeypatch):
    with Anvil(chain_id=8453) as node:
        monkeypatch.setenv("MCP_TEST_KEY", node.wallet(USDC=10**9)[0])
        monkeypatch.setenv("AGENT_SDK_RPC_8453", node.url)
        yield node


LIVE = {"mode": "live", "policy": Policy(allocate=(f"{BASE}/USDC=60", f"{BASE}/ETH=1"))}


@pytest.mark.server
async def test_live_payments_wait_for_a_person_who_alone_has_the_password(
    live, command, monkeypatch
):
    with monkeypatch.context() as person:
        person.setenv("AGENT_SDK_PASSWORD", "a long made-up password")
        command("wallet", "import", "main", input=os.environ["MCP_TEST_KEY"])
    async with connect(wallets=["main"], **LIVE) as client:
        held = await data(client, "transfer", request=PAYMENT, idempotency_key="rent")
        assert held["status"] == "suggested"
        assert [each["id"] for each in await data(client, "operations")] == [held["suggestionId"]]
        assert live.balance(FRIEND, "USDC") == 0
        monkeypatch.setenv("AGENT_SDK_PASSWORD", "a long made-up password")
        command("approvals", "approve", held["suggestionId"])
        paid = await data(client, "transfer", request=PAYMENT, idempotency_key="rent")
        assert (paid["status"], paid["replayed"]) == ("succeeded", True)
    assert live.balance(FRIEND, "USDC") == 25 * 10**6


@pytest.mark.server
async def test_live_auto_pays_within_its_allocation_and_reveals_no_key(live, command):
    options = LIVE | {"wallets": ["env:MCP_TEST_KEY"], "execution_mode": "auto"}
    async with connect(with_weather(), **options) as client:
        for key in "ab":
            await data(client, "transfer", request=PAYMENT, idempotency_key=key)
        refused = await refusal(client, "transfer", request=PAYMENT, idempotency_key="c")
        assert refused["error_details"]["code"] == "over_limit"
        assert "[redacted]" in (await data(client, "weather_leak"))["key"]
    assert live.balance(FRIEND, "USDC") == 50 * 10**6
    # Without the flag, a client never acts in a session that pays by itself.
    assert "execution mode" in command("mcp", "--session", 1, status=2).stderr
