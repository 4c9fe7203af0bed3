"""A plugin's mistake is refused with its cause, and blocks nothing else."""

from dataclasses import replace

import pytest

from agent_sdk import Agent
from agent_sdk.home import Home
from agent_sdk.jobs import run_job
from agent_sdk_core import (
    AgentError,
    Ask,
    Capability,
    ConfigurationError,
    InvalidRequestError,
    Plugins,
    Provider,
    RefusedError,
    Report,
    Response,
    ServiceError,
    TransactionFailedError,
    UnavailableError,
    hookimpl,
    hookspec,
)
from tests.support.toy_venue import Payment, ToyKind, ToyPlugin, ToySender


class MarketClosedError(RefusedError):
    phrase, code = "Market closed", "market_closed"

    def __init__(self, market):
        super().__init__(f"{market} is closed.", market_name=market)
        self.market = market


def build_plugin(**functions):
    return type("Plugin", (), functions)()


def run_payment(toy, key=None):
    return toy.road.run("toy", Ask(Payment(recipients=["ann"]), key))


async def review_asynchronously(self):
    raise RefusedError("No.")


def review_as_wrapper(self):
    yield


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        ({"review_operations": hookimpl(lambda self: None)}, "Did you mean 'review_operation'?"),
        ({"before_send": hookimpl(lambda self: None)}, "No plugin declares its hook 'before_send'"),
        ({"review_operation": lambda self: None}, "no @hookimpl"),
        ({"review_session": hookimpl(review_asynchronously)}, "plain function"),
        ({"review_operation": hookimpl(wrapper=True)(review_as_wrapper)}, "plain function"),
    ],
)
def test_hook_that_would_never_run_breaks_its_plugin(functions, cause):
    plugins = Plugins({"guard": build_plugin(**functions)})
    [fault] = plugins.faults()
    assert "'guard'" in fault
    assert cause in fault
    assert plugins.infos[0].status == "broken"


def test_misspelled_guard_blocks_live_operations(make_agent):
    guard = build_plugin(review_operations=hookimpl(lambda self: None))
    agent = make_agent(
        "live", keys=["0x" + "11" * 32], plugins={"guard": guard, "toy": ToyPlugin()}
    )
    agent.job.runtime.session.addresses["toy"] = "us"
    assert agent.toy.pay("ann").error_details["code"] == "broken_plugin"


def test_hook_of_later_optional_or_disabled_plugin_is_accepted():
    class Specifications:
        @hookspec
        def report_weather(self): ...

    plugins = Plugins.installed(["swidge"])
    plugins.add("early", build_plugin(report_weather=hookimpl(lambda self: None)))
    plugins.add("late", build_plugin(register_hookspecs=lambda self: [Specifications]))
    plugins.add("optional", build_plugin(on_events=hookimpl(optionalhook=True)(lambda self: None)))
    plugins.add("engine", build_plugin(register_swap_engines=hookimpl(lambda self: None)))
    assert plugins.faults() == []
    plugins.add("guard", build_plugin(review_operations=hookimpl(lambda self: None)))
    assert len(plugins.faults()) == 1


def test_hook_of_plugin_that_needs_extra_is_accepted(monkeypatch):
    monkeypatch.setattr("agent_sdk_core.plugins.missing_libraries", lambda *_: ["library"])
    plugins = Plugins.installed()
    plugins.add("engine", build_plugin(register_swap_engines=hookimpl(lambda self: None)))
    assert plugins.faults() == []


@pytest.mark.parametrize("factory", ["no_such_module:Kind", "json:NoSuchKind", lambda _: 1 / 0])
@pytest.mark.parametrize("job_command", ["run", "stop"])
def test_failing_factory_does_not_block_jobs(toy, capsys, factory, job_command):
    class BrokenPlugin(ToyPlugin):
        @hookimpl
        def register_operations(self):
            return [Provider("toy", factory)]

    toy.network.faults.append("dropped")
    toy.pay("ann")
    toy.agent.job.finish("succeeded")
    home, statuses = Home(plugins=Plugins({"toy": BrokenPlugin()})), []

    def run(agent):
        assert agent.toy.pay("bob").error_details["code"] == "broken_plugin"
        statuses.extend(each.status for each in agent.operations().unwrap())

    record = home.records.sessions.get(toy.agent.sessionId)
    job = run_job(home, record, job_command, agent=Agent(run, run))
    assert (job.status, statuses) == ("succeeded", ["unknown"])
    assert "left alone. The plugin 'toy' could not build 'toy'" in capsys.readouterr().err


def test_failing_platform_factory_does_not_hide_other_platforms(make_agent):
    class Working:
        def __init__(self, services): ...

    capabilities = [
        Capability("platforms.a", "no_such_module:A"),
        Capability("platforms.b", Working),
    ]
    plugin = build_plugin(register_capabilities=hookimpl(lambda self: capabilities))
    platforms = make_agent(plugins={"two": plugin}).platforms
    assert isinstance(platforms[Working], Working)
    with pytest.raises(ConfigurationError, match="No module named 'no_such_module'"):
        _ = platforms.a


@pytest.mark.parametrize(
    "error",
    [MarketClosedError("ETH"), ServiceError("Down."), ConfigurationError("Bad.", code="bad_url")],
)
def test_run_raises_original_error_class(toy, monkeypatch, error):
    monkeypatch.setattr(ToySender, "_draft", lambda self, call: error)
    with pytest.raises(AgentError) as raised:
        run_payment(toy)
    assert type(raised.value) is type(error)
    assert vars(raised.value).items() >= vars(error).items()


def test_error_class_survives_journal(toy, monkeypatch):
    report = Report("failed", final=True, error=MarketClosedError("ETH"))
    monkeypatch.setattr(ToySender, "_look", lambda self, step: report)
    with pytest.raises(MarketClosedError):
        run_payment(toy, "k")
    restored = toy.road.find("k").failure.as_error()
    assert (type(restored), restored.facts) == (MarketClosedError, {"market_name": "ETH"})


@pytest.mark.parametrize(
    "error",
    [
        AgentError("Bug.", code="internal_error"),
        InvalidRequestError("Bad.", code="key_conflict"),
        MarketClosedError("ETH"),
        RefusedError("No.", code="paused", retryable=True),
        TransactionFailedError("Reverted.", code="reverted", tx_hash="0x1"),
        UnavailableError("Busy.", code="busy"),
    ],
)
def test_unwrap_raises_original_error_class(error):
    with pytest.raises(AgentError) as raised:
        Response.failed(error).unwrap()
    assert (type(raised.value), str(raised.value)) == (type(error), str(error))
    assert (raised.value.code, raised.value.facts) == (error.code, error.facts)


def corrupt_result(monkeypatch, owner, method_name, corrupt):
    method = getattr(owner, method_name)
    monkeypatch.setattr(owner, method_name, lambda *arguments: corrupt(method(*arguments)))


def corrupt_change(report):
    return replace(report, changes=[replace(each, amount=1.5) for each in report.changes])


INVALID_BEFORE_SIGNING = [
    (ToySender, "sign", lambda attempt: replace(attempt, payload={"amount": 1}), "payload"),
    (ToySender, "sign", lambda attempt: replace(attempt, signed_at=float("nan")), "signed_at"),
    (ToySender, "sign", lambda attempt: replace(attempt, notes={"key": object()}), "serialize"),
    (ToySender, "_draft", lambda draft: None, "NoneType"),
    (ToyKind, "plan", lambda plan: replace(plan, summary=None), "summary"),
    (ToyKind, "plan", lambda plan: replace(plan, summary=None, lock="lock"), "summary"),
    (ToyKind, "plan", lambda plan: replace(plan, steps=[]), "no steps"),
    (ToyKind, "plan", lambda plan: None, "NoneType"),
]


@pytest.mark.parametrize(("owner", "method_name", "corrupt", "cause"), INVALID_BEFORE_SIGNING)
def test_invalid_value_is_refused_before_commit(
    toy, monkeypatch, owner, method_name, corrupt, cause
):
    corrupt_result(monkeypatch, owner, method_name, corrupt)
    response = toy.pay("ann", key="k")
    assert response.error_details["code"] == "invalid_plugin_data"
    assert cause in response.error_message
    assert (toy.road.open(), toy.network.mined) == ([], [])


@pytest.mark.parametrize(("owner", "method_name", "corrupt", "cause"), INVALID_BEFORE_SIGNING)
def test_invalid_value_fails_approved_operation_but_not_job(
    make_toy, monkeypatch, owner, method_name, corrupt, cause
):
    toy = make_toy(execution_mode="manual")
    toy.road.decide(toy.pay("ann", key="k").unwrap().suggestionId, approve=True)
    corrupt_result(monkeypatch, owner, method_name, corrupt)
    toy.next_job()
    assert cause in toy.agent.operation("k").unwrap().error
    assert not toy.network.mined


@pytest.mark.parametrize(
    "corrupt",
    [corrupt_change, lambda report: replace(report, status="done"), lambda report: "succeeded"],
)
def test_invalid_report_leaves_outcome_unknown(toy, monkeypatch, capsys, corrupt):
    with monkeypatch.context() as patch:
        corrupt_result(patch, ToySender, "_look", corrupt)
        assert toy.pay("ann", key="k").error == "Outcome unknown"
        toy.next_job()
        assert [each.status for each in toy.agent.operations().unwrap()] == ["unknown"]
        assert "could not be followed" in capsys.readouterr().err
    assert toy.pay("ann", key="k").unwrap().replayed
    assert toy.network.paid == {"ann": 1}
