import copy
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_sdk.manifest import read_manifest
from agent_sdk_core import ConfigurationError

ADDRESS = "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"
MANIFEST = f"""
name = "payer"
version = "1.0.0"
tagline = "Pays"
description = "Pays people"
walletType = "ethereum"
allowedExecutionModes = ["auto", "manual"]
defaultSleepIntervalMinutes = 15
schedule = "fixed"
timezone = "europe/oslo"
timeoutMinutes = 5
filesToInclude = ["*.py"]
filesToExclude = ["notes.py"]
slug = "payer"
shortDescription = "Pays"
imageUrl = "payer.png"
category = "payments"
deploymentRegionOverride = "eu"
allowedWalletTypes = ["ethereum"]
devRunExecutionMode = "auto"
devRunAmount = "1"
benchmarkCurrency = "USD"
[settings]
note = {{ type = "text", default = "0.5" }}
dry = {{ type = "boolean", default = false }}
risk = {{ type = "single_select", default = "low", options = ["low", "high"] }}
chains = {{ type = "multi_select", default = ["a"], options = ["a", "b", "c"] }}
count = {{ type = "integer", default = 3, min = -5, max = 10 }}
size = {{ type = "number", default = 1 }}
share = {{ type = "percentage", default = 0.5 }}
payee = {{ type = "address", default = "{ADDRESS.lower()}" }}
api = {{ type = "secret" }}
"""


def test_defaults_arrive_with_their_types(make_agent):
    found = make_agent(manifest=MANIFEST).settings
    assert json.dumps(found) == json.dumps(
        {"note": "0.5", "dry": False, "risk": "low", "chains": ["a"]}
        | {"count": 3, "size": 1.0, "share": 0.5, "payee": ADDRESS}
    )
    assert copy.deepcopy(found) == found
    with pytest.raises(TypeError):
        found["dry"] = True


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("dry", "TRUE", True),
        ("dry", " no ", False),
        ("size", " 12.5 ", 12.5),
        ("share", "12.5%", 12.5),
        ("count", "-2", -2),
        ("risk", "HIGH", "high"),
        ("chains", "b, C", ["b", "c"]),
        ("chains", '["b"]', ["b"]),
        ("chains", "", []),
    ],
)
def test_overrides_as_people_type_them(make_agent, key, typed, value):
    assert make_agent(manifest=MANIFEST, settings={key.upper(): typed}).settings[key] == value


@pytest.mark.parametrize(
    ("key", "typed", "cause"),
    [
        ("dry", "maybe", "true or false"),
        ("size", "1,000", "comma"),
        ("size", "nan", "number"),
        ("share", "101", "0 to 100"),
        ("count", "1.5", "whole"),
        ("count", "11", "at most 10"),
        ("risk", "wild", "low, high"),
        ("payee", ADDRESS.replace("A0b", "a0b"), "checksum"),
        ("api", "the-secret-itself", "env:VARIABLE"),
        ("api", "env:NOT_SET_ANYWHERE", "unset"),
        ("rsk", "low", "Did you mean 'risk'"),
    ],
)
def test_a_bad_override_starts_no_session(make_agent, key, typed, cause):
    with pytest.raises(ConfigurationError, match=cause) as refusal:
        make_agent(manifest=MANIFEST, settings={key: typed})
    assert repr(key) in refusal.value.message
    assert make_agent(manifest=MANIFEST).sessionId == 1


def test_a_secret_is_stored_as_a_reference_and_never_shown(
    make_agent, tmp_path, home_folder, capsys
):
    (tmp_path / "token.txt").write_bytes(b"\xef\xbb\xbfswordfish-42\r\n")
    agent = make_agent(manifest=MANIFEST, settings={"api": f"file:{tmp_path / 'token.txt'}"})
    assert agent.settings["api"] == "swordfish-42"
    agent.log(agent.settings)
    assert "swordfish" not in capsys.readouterr().out
    assert not [
        file
        for file in home_folder.glob("records.db*")
        if file.is_file() and b"swordfish" in file.read_bytes()
    ]


def test_the_execution_mode_is_one_that_the_manifest_allows(make_agent):
    manifest = 'allowedExecutionModes = ["Manual"]'
    assert make_agent().executionMode == "auto"
    assert make_agent(manifest=manifest).executionMode == "manual"
    with pytest.raises(ConfigurationError, match="allowedExecutionModes"):
        make_agent(manifest=manifest, execution_mode="auto")


def test_a_required_setting_stops_the_start(make_agent):
    with pytest.raises(ConfigurationError, match="--setting to=VALUE"):
        make_agent(manifest='settings.to = { type = "text", required = true }')


@pytest.mark.parametrize("name", ["circuit.toml", ".circuit.toml"])
def test_a_manifest_saved_on_windows(tmp_path, name):
    (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + MANIFEST.replace("\n", "\r\n").encode())
    manifest, warnings = read_manifest(tmp_path)
    assert (manifest.interval_minutes, manifest.timezone, warnings) == (15, "Europe/Oslo", [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('name = "a"\n// Requiring 1 ETH', "line 2.*starts with #"),
        ("name = ", "line 1"),
        ('walletType = "bitcoin"', "walletType"),
        ('timezone = "Mars/Base"', "timezone is no time zone"),
        ('[settings.a]\ntype = "integer"\ndefault = "x"', "settings.a has a default"),
        ('[settings.a]\ntype = "single_select"', "needs options"),
        ('[settings.a]\ntpye = "text"', "type is required.*Did you mean 'type'"),
        ('[startingAsset]\nnetwork="solana"\naddress="SOL"\nminimumAmount=1.5', "minimumAmount"),
        ("timeoutMinutes = 1e9999999999999999999", "exponent is too large"),
        ("a = " + "[" * 100_000, "nested deeper"),
        ("a = " + '["]", ' * 40, "nested deeper"),
        ("a" + ".a" * 100_000 + " = 1", "nested deeper"),
        ("[a" + ' . "=,"' * 1_000 + "]", "nested deeper"),
        ("".join(f"k{index}{'.a' * 30} = 1\n" for index in range(4_000)), "100,000 dots"),
        ('a = "' + '\\"' * 300_000, "line 1"),
        (
            '[startingAsset]\nnetwork = "solana"\nasset = "SOL"\nminimumAmount = 1',
            "address is required.*'startingAsset.asset'.*take network.*address.*in base units",
        ),
        ("#" * 2**20 + "\n", "1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_manifest_names_the_field_or_line(tmp_path, text, cause):
    (tmp_path / "circuit.toml").write_text(text)
    with pytest.raises(ConfigurationError, match=cause):
        read_manifest(tmp_path)


def test_an_unknown_key_draws_a_warning(tmp_path):
    (tmp_path / "circuit.toml").write_text("runtimeIntervalMinute = 5")
    [warning] = read_manifest(tmp_path)[1]
    assert "Did you mean 'runtimeIntervalMinutes'" in warning


def test_top_level_asset_warning_names_the_supported_keys_and_units(tmp_path):
    (tmp_path / "circuit.toml").write_text('[asset]\nnetwork = "solana"')
    [warning] = read_manifest(tmp_path)[1]
    assert "[startingAsset]" in warning
    assert "minimumAmount (in base units" in warning


def test_warning_count_is_bounded(tmp_path):
    (tmp_path / "circuit.toml").write_text("".join(f"k{index}=1\n" for index in range(1_020)))
    warnings = read_manifest(tmp_path)[1]
    assert (len(warnings), warnings[-1]) == (
        21,
        "circuit.toml: 1,000 more unknown keys are ignored.",
    )


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_dots_and_brackets_in_strings_and_comments_are_not_nesting(tmp_path, quote):
    text = "[{." * 40
    (tmp_path / "circuit.toml").write_text(f"# it's {text}\ntagline = {quote}{text}{quote}")
    assert read_manifest(tmp_path)[0].tagline == text


VALUES = ["1", "-1", "inf", "nan", "1e400", '"x"', "true", "[]", "[1]", "{}", "[{}]", "1979-05-27"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(
    st.integers(0, len(MANIFEST)), st.sampled_from(VALUES) | st.text(max_size=5), st.integers(0, 12)
)
def test_a_damaged_manifest_ends_in_a_value_or_a_refusal(tmp_path, place, insert, cut):
    place = MANIFEST.find("= ", place) + 2
    (tmp_path / "circuit.toml").write_text(
        MANIFEST[:place] + insert + MANIFEST[place + cut :], "utf-8"
    )
    try:
        manifest, _ = read_manifest(tmp_path)
    except ConfigurationError as refusal:
        message = refusal.message
    else:
        message = f"circuit.toml: {manifest.walletType}"
    assert "circuit.toml" in message
