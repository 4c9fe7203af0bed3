import secrets

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_sdk_core import conceal, conceal_url, printable, redact


@pytest.fixture
def agent(make_agent):
    return make_agent(config={"DISABLE_PLUGINS": "all"})


def kept(agent):
    return [
        (each.text, each.is_error)
        for each in agent.home.records.logs.read(agent.sessionId, limit=9)
    ]


@pytest.mark.parametrize("error", [False, True])
@pytest.mark.parametrize("debug", [False, True])
def test_where_a_line_goes_with_every_plugin_disabled(agent, capsys, error, debug):
    result = agent.log("hello", error=error, debug=debug)
    assert result.success
    assert not hasattr(result, "data")
    assert capsys.readouterr() == (("", "hello\n") if error else ("hello\n", ""))
    assert kept(agent) == ([] if debug else [("hello", error)])


def test_any_value_can_be_logged(agent):
    circular, deep = [], []
    circular.append(circular)
    for _ in range(50_000):
        deep = [deep]
    for value in (None, {"a": {1, 2}, (1, 2): b"\xff"}, circular, deep, object(), "\ud800\0"):
        assert agent.log(value)
    assert kept(agent)[0] == ("None", False)


def test_a_long_line_is_cut_after_it_is_redacted(agent):
    conceal(secret := secrets.token_hex(32))
    agent.log("x" * 3_940 + secret + "y" * 1_000)
    [(text, _)] = kept(agent)
    assert len(text) == 4_000
    assert "truncated" in text
    assert secret[:8] not in text


def test_a_files_url_leaves_its_path_readable():
    conceal_url("sqlite:////srv/trading-agents/memory.db")
    assert redact("/srv/trading-agents/memory.db") == "/srv/trading-agents/memory.db"


def test_secrets_are_masked_in_any_spelling():
    key = secrets.token_hex(32)
    conceal(f" 0x{key}\n")
    conceal('pass"word\\é')
    conceal_url("https://rpc.example/v2/abcdefghijklmnop?token=qrstuvwxyz0123")
    text = redact(
        f'{key.upper()} pass\\"word\\\\\\u00e9 /v2/abcdefghijklmnop qrstuvwxyz0123 x://me:pw@host'
    )
    assert text == "[redacted] [redacted] /[redacted] [redacted] x://[redacted]@host"


def test_a_secret_that_a_message_cut_short_is_masked():
    conceal(key := "0123456789abcdef" + secrets.token_hex(24))
    assert redact(f"unknown key '0x{key[:58]}'") == "unknown key '0x[redacted]'"


@given(st.text())
def test_a_terminal_obeys_nothing_in_a_line(text):
    assert not set(printable(text)) & set("\x1b\r\x07\x9b\u202e")
