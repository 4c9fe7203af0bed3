import sys
from textwrap import dedent

import pytest

from agent_sdk_core import Capability, Plugins, action, hookimpl

WEATHER = """
    from agent_sdk_core import Capability, action, hookimpl

    class Weather:
        def __init__(self, services): ...

        @action
        def forecast(self, city: str) -> str:
            return f"Sun in {city}"

    @hookimpl
    def register_capabilities():
        return [Capability("platforms.weather", Weather)]
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a distribution as an installer would."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)

    def install(name, code, requires=None):
        (site / f"{name}.py").write_text(dedent(code))
        info = site / f"{name}-1.0.dist-info"
        info.mkdir()
        extra = (
            f'Provides-Extra: more\nRequires-Dist: {requires}; extra == "more"\n'
            if requires
            else ""
        )
        (info / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{extra}"
        )
        (info / "entry_points.txt").write_text(
            f"[agent_sdk]\n{name} = {name} {'[more]' if requires else ''}"
        )
        monkeypatch.delitem(sys.modules, name, raising=False)

    return install


def test_a_platform_appears_when_it_is_installed(install, make_agent):
    assert "weather" not in make_agent().platforms
    install("sunny", WEATHER)
    platforms = make_agent().platforms
    assert "weather" in platforms
    assert "weather" in dir(platforms)
    assert platforms[sys.modules["sunny"].Weather].forecast("Oslo").data == "Sun in Oslo"


@pytest.mark.parametrize("requires", ["no-such-library>=2", "pluggy>=999"])
def test_a_missing_extra_names_what_to_install(install, make_agent, requires):
    install("sunny", WEATHER, requires)
    with pytest.raises(AttributeError, match=rf"\[more\].* -m pip install '{requires}'"):
        _ = make_agent().platforms.weather


@pytest.mark.parametrize(
    "code",
    [
        "raise RuntimeError('boom')",
        "import sys; sys.exit('boom')",
        WEATHER.replace("return [Capability", "raise RuntimeError('boom') #"),
        WEATHER.replace("register_capabilities()", "register_capabilities(boom)"),
    ],
)
def test_a_broken_plugin_leaves_the_others_working(install, make_agent, capsys, code):
    install("stormy", code)
    agent = make_agent()
    assert agent.memory.set("still", "works")
    warning = capsys.readouterr().err
    assert "'stormy'" in warning
    assert "boom" in warning


def test_two_claims_to_one_name_are_an_error_that_names_both(install, make_agent):
    install("sunny", WEATHER)
    install("cloudy", WEATHER)
    with pytest.raises(AttributeError, match=r"'sunny'.*'cloudy'|'cloudy'.*'sunny'"):
        _ = make_agent().platforms.weather
    assert make_agent(config={"DISABLE_PLUGINS": "Cloudy"}).platforms.weather.forecast("Oslo")


def test_a_factory_is_built_on_first_use_with_private_state(make_agent):
    built = []

    class Counter:
        def __init__(self, services):
            built.append(services)

        @action
        def read(self) -> int:
            return 1

    class Plugin:
        @hookimpl
        def register_capabilities(self):
            return [Capability("counter", Counter), Capability("read", Counter, member="read")]

    agent = make_agent(plugins={"counter": Plugin()})
    assert not built
    assert agent.read().data == agent.counter.read().data == len(built) == 1
    agent.memory.set("private", "yes")
    assert built[0].state.keys(built[0].session.uid) == []


def test_a_failing_watcher_is_only_a_warning(make_agent, capsys):
    class Plugin:
        @hookimpl
        def on_event(self, services, event):
            services.log("I was told")
            raise RuntimeError("boom")

    assert make_agent(plugins={"watcher": Plugin()}).log("hello")
    assert "'watcher' failed" in capsys.readouterr().err


def test_the_bundled_plugins_have_no_fault():
    assert Plugins.installed().faults() == []
