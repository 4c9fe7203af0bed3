"""The ABI codec, against eth-abi."""

import eth_abi
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_sdk_core import AgentError
from agent_sdk_evm.abi import Function
from agent_sdk_evm.crypto import checksum

ADDRESS = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"

LEAVES = st.sampled_from(
    [
        ("uint8", st.integers(0, 255)),
        ("uint256", st.integers(0, 2**256 - 1)),
        ("int24", st.integers(-(2**23), 2**23 - 1)),
        ("int256", st.integers(-(2**255), 2**255 - 1)),
        ("bool", st.booleans()),
        ("address", st.binary(min_size=20, max_size=20).map(lambda b: checksum("0x" + b.hex()))),
        ("bytes3", st.binary(min_size=3, max_size=3)),
        ("bytes", st.binary(max_size=70)),
        ("string", st.text(max_size=40)),
    ]
)


def compound(inner):
    def tuple_of(parts):
        return f"({','.join(name for name, _ in parts)})", st.tuples(*(each for _, each in parts))

    return st.one_of(
        inner.map(lambda t: (f"{t[0]}[]", st.lists(t[1], max_size=3))),
        inner.map(lambda t: (f"{t[0]}[2]", st.lists(t[1], min_size=2, max_size=2))),
        st.lists(inner, min_size=1, max_size=3).map(tuple_of),
    )


@given(st.lists(st.recursive(LEAVES, compound, max_leaves=5), max_size=3), st.data())
def test_it_encodes_as_eth_abi_does_and_decodes_back(kinds, data):
    names = [name for name, _ in kinds]
    values = tuple(data.draw(each) for _, each in kinds)
    function = Function(f"f({','.join(names)})")
    calldata = function.encode(values)
    assert calldata[4:] == eth_abi.encode(names, values)
    assert function.decode_arguments(calldata) == values


@pytest.mark.parametrize(
    "spelling",
    [
        "transfer(address,uint256)",
        " transfer( address , uint ) (bool)",
        "function transfer(address to, uint256 amount) external returns (bool);",
    ],
)
def test_spellings_of_one_function(spelling):
    assert Function(spelling).selector.hex() == "a9059cbb"


@pytest.mark.parametrize(
    "signature",
    [
        "",
        "transfer",
        "f(address",
        "f(address,)",
        "f(address uint256)",
        "f(uint7)",
        "f(bytes33)",
        "f(uint[0])",
        "f(())",
        "f()(bool)(bool)",
        "f(" + "(" * 2000 + ")",
        "f(uint" + "[]" * 17 + ")",
    ],
)
def test_a_bad_signature_is_refused(signature):
    with pytest.raises(AgentError) as caught:
        Function(signature)
    assert caught.value.code == "bad_signature"


@given(st.text("f(),[]0123 uintbytesaddress", max_size=30))
def test_any_text_is_a_signature_or_a_clear_error(text):
    try:
        function = Function(text)
    except AgentError as error:
        code = error.code
    else:
        code = "bad_signature" if Function(function.signature).selector == function.selector else 0
    assert code == "bad_signature"


@pytest.mark.parametrize(
    ("signature", "arguments", "words"),
    [
        ("f(uint256)", [1.0], "args[0] must be an int"),
        ("f(uint256)", [True], "args[0] must be an int"),
        ("f(uint8)", [256], "does not fit uint8"),
        ("f(uint256)", ["-1"], "does not fit uint256"),
        ("f(bool)", ["no"], "True or False"),
        ("f(bytes32)", ["0x12"], "exactly 32 bytes, not 1"),
        ("f(bytes)", ["12"], "0x"),
        ("f(address)", [ADDRESS.replace("C", "c", 1)], "checksum"),
        ("f(uint8,(bool,uint8[2]))", [1, (True, [1])], "args[1][1] must be a list of 2"),
        ("f(string[])", ["ab"], "must be a list"),
        ("f(address,uint256)", [ADDRESS], "must be a list of 2"),
    ],
)
def test_a_bad_argument_is_named(signature, arguments, words):
    with pytest.raises(AgentError) as caught:
        Function(signature).encode(arguments)
    assert words in caught.value.message


def words(*numbers):
    return b"".join(number.to_bytes(32) for number in numbers)


@pytest.mark.parametrize(
    ("returns", "output"),
    [
        ("uint256", b""),
        ("uint8", words(256)),
        ("bool", words(2)),
        ("address", words(2**160)),
        ("uint256[]", words(32, 2**200)),
        ("bytes", words(2**255)),
        # A thousand offsets that all point at one list of a thousand.
        ("uint256[][]", words(32, 1000, *[32_000] * 1000, 1000, *[0] * 1000)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_reply_is_refused(returns, output):
    with pytest.raises(ValueError, match=r"too short|does not fit"):
        Function(f"f()({returns})").decode(output)
