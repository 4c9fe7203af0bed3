import copy
import json

import pytest
from eth_account import Account
from eth_account.messages import encode_defunct, encode_typed_data

from agent_sdk import AgentContext
from agent_sdk_core import MAX_UNITS, RefusedError, hookimpl
from agent_sdk_evm.crypto import checksum, recover_address
from agent_sdk_evm.permits import PERMIT2
from agent_sdk_evm.typed_data import hash_typed_data

KEY = "0x" + "17" * 32
SPENDER = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8"
USDC = "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"
WETH = "0x4200000000000000000000000000000000000006"


def fields(text):
    return [dict(zip(("type", "name"), each.split(), strict=True)) for each in text.split(",")]


def typed(primary, message, contract=USDC, **types):
    return {
        "domain": {
            "name": "USD Coin",
            "version": "2",
            "chainId": 8453,
            "verifyingContract": contract,
        },
        "types": {name: fields(text) for name, text in types.items()},
        "primaryType": primary,
        "message": message,
    }


def request(data, chain_id=8453):
    return {"messageType": "eip712", "chainId": chain_id, "data": data}


def plain(message, **options):
    return {"messageType": "eip191", "chainId": 1, "data": {"message": message, **options}}


def permit(owner, value=5):
    message = {"owner": owner, "spender": SPENDER, "value": value, "nonce": 0, "deadline": 2**40}
    kinds = "address owner,address spender,uint256 value,uint256 nonce,uint256 deadline"
    return typed("Permit", message, Permit=kinds)


def authorization(nonce):
    message = {"from": SPENDER, "to": SPENDER, "value": 7, "validAfter": 0, "validBefore": 9}
    kinds = "address from,address to,uint256 value,uint256 validAfter,uint256 validBefore"
    return typed(
        "ReceiveWithAuthorization",
        message | {"nonce": bytes([nonce]) * 32},
        ReceiveWithAuthorization=kinds + ",bytes32 nonce",
    )


NOTE = typed(
    "Note",
    {"text": "hi", "blob": "0x12", "yes": True, "id": "0x" + "ab" * 32, "pair": [1, 2]},
    Note="string text,bytes blob,bool yes,bytes32 id,uint8[2] pair",
)


class Reviewer:
    def __init__(self):
        self.seen, self.refuses = [], False

    @hookimpl
    def review_operation(self, operation):
        self.seen.append(operation.effects)
        if self.refuses:
            raise RefusedError("Not today.")

    @property
    def flows(self):
        return [(f.asset.address, f.amount, f.party, f.how) for f in self.seen[-1].outflows]


@pytest.fixture
def reviewer():
    return Reviewer()


@pytest.fixture
def agent(make_agent, reviewer):
    return make_agent(plugins={"reviewer": reviewer})


def load(shared, name):
    vectors = json.loads((shared / "data/sending" / name).read_text(encoding="utf-8"))
    keys = ("domain", "types", "primaryType", "message")
    return [(vector, {key: vector[key] for key in keys}) for vector in vectors]


def signer_of(digest, signature):
    raw = bytes.fromhex(signature[2:])
    return recover_address(bytes.fromhex(digest[2:]), raw[:64] + bytes([raw[64] - 27]))


def test_every_typed_data_vector(shared, agent):
    vectors = load(shared, "typed_data.json")
    assert len(vectors) == 60
    for vector, data in vectors:
        assert "0x" + hash_typed_data(*data.values()).hex() == vector["digest"], vector["name"]
        signed = agent.sign_message(request(data, data["domain"].get("chainId", 1))).unwrap()
        assert signer_of(vector["digest"], signed.formattedSignature) == agent.sessionWalletAddress


def test_every_permit_vector_is_a_spend(shared, agent, reviewer):
    sepolia_usdc = "0x036CbD53842c5426634e7929541eC2318f3dCF7e"
    expected = {
        "eip2612_unlimited": ("0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48", MAX_UNITS),
        "permit2_single_unlimited": ("0xdAC17F958D2ee523a2206206994597C13D831ec7", 2**160 - 1),
        "eip3009_transfer": (sepolia_usdc, 10_000),
        "permit2_witness_transfer": (sepolia_usdc, 10_000),
    }
    for vector, data in load(shared, "permits.json"):
        signed = agent.sign_message(request(data, data["domain"]["chainId"])).unwrap()
        assert signed.digest == vector["digest"]
        party = checksum(data["message"].get("spender") or data["message"]["to"])
        assert reviewer.flows == [(*expected.pop(vector["name"]), party, "approval")]
        assert reviewer.seen[-1].unknown is None
    assert not expected


def test_a_live_session_signs_as_eth_account_does_with_no_node(make_agent):
    agent = make_agent("live", keys=[KEY])
    for ours, theirs in [
        (plain("héllo\nworld"), encode_defunct(text="héllo\nworld")),
        (plain(""), encode_defunct(text="")),
        (plain("0x00ff", encoding="hex"), encode_defunct(b"\x00\xff")),
        (plain("0x00ff", encoding="text"), encode_defunct(text="0x00ff")),
        (plain(b"\xff" * 32, allowHash=True), encode_defunct(b"\xff" * 32)),
        (
            {"network": "ethereum:8453", "request": request(NOTE)},
            encode_typed_data(full_message=NOTE),
        ),
    ]:
        signed, expected = agent.sign_message(ours).unwrap(), Account.sign_message(theirs, KEY)
        assert signed.formattedSignature == expected.signature.to_0x_hex()
        assert (signed.v, int(signed.r, 16), int(signed.s, 16)) == (
            expected.v,
            expected.r,
            expected.s,
        )
        assert (signed.type, signed.status) == ("evm", "succeeded")


def test_a_paper_token_accepts_the_permit(agent):
    me = agent.sessionWalletAddress
    signed = agent.sign_message(request(permit(me))).unwrap()
    signature = "permit(address,address,uint256,uint256,uint8,bytes32,bytes32)"
    data = agent.evm.encode(signature, me, SPENDER, 5, 2**40, signed.v, signed.r, signed.s)
    send = {"network": "ethereum:8453", "request": {"to_address": USDC, "data": data}}
    agent.sign_and_send(send).unwrap()
    allowance = "allowance(address,address)(uint256)"
    assert agent.evm.read("ethereum:8453", USDC, allowance, me, SPENDER).unwrap() == 5
    assert "invalid signature" in agent.sign_and_send(send).error_message


def test_batches_and_dai_count_in_full(agent, reviewer):
    batch = typed(
        "PermitBatchTransferFrom",
        {
            "permitted": [
                {"token": USDC.lower(), "amount": "0x10"},
                {"token": WETH, "amount": "3"},
            ],
            "spender": SPENDER,
            "nonce": 1,
            "deadline": 1,
        },
        PERMIT2,
        PermitBatchTransferFrom="TokenPermissions[] permitted,address spender,uint256 nonce,"
        "uint256 deadline",
        TokenPermissions="address token,uint256 amount",
    )
    agent.sign_message(request(batch)).unwrap()
    assert reviewer.flows == [(USDC, 16, SPENDER, "approval"), (WETH, 3, SPENDER, "approval")]
    for allowed, amount in [(True, MAX_UNITS), (False, 0)]:
        message = {"holder": SPENDER, "spender": SPENDER, "nonce": 0, "expiry": 0}
        kinds = "address holder,address spender,uint256 nonce,uint256 expiry,bool allowed"
        dai = typed("Permit", message | {"allowed": allowed}, Permit=kinds)
        agent.sign_message(request(dai)).unwrap()
        assert reviewer.flows == [(USDC, amount, SPENDER, "approval")]
    assert not any(effects.unknown for effects in reviewer.seen)


def test_all_else_has_unknown_effects_but_text(agent, reviewer):
    chainless = permit(SPENDER)
    del chainless["domain"]["chainId"]
    look_alike = typed(
        "Permit", {"spender": SPENDER, "value": 1}, Permit="address spender,uint8 value"
    )
    for each in [request(NOTE), request(chainless), request(look_alike), plain(b"\x00\x01")]:
        agent.sign_message(each).unwrap()
        assert reviewer.seen[-1].unknown
    agent.sign_message(plain("Sign in")).unwrap()
    assert (reviewer.seen[-1].unknown, reviewer.flows) == (None, [])


def test_an_allocation_bounds_permits_and_refuses_unknown_effects(make_agent):
    agent = make_agent(allocate=["ethereum:8453/USDC=1", "ethereum:8453/ETH=1"])
    me = agent.sessionWalletAddress
    assert agent.sign_message(request(permit(me, 10**6 + 1))).error == "Refused"
    assert agent.sign_message(request(NOTE)).error == "Refused"
    assert agent.sign_message(request(permit(me, 600_000)))
    assert agent.sign_message(request(permit(me, 600_001))).error == "Refused"
    assert agent.sign_message(plain("Sign in"))


def test_a_refusal_gives_no_signature(agent, reviewer):
    reviewer.refuses = True
    response = agent.sign_message(request(permit(SPENDER)))
    assert (response.error, response.data) == ("Refused", None)


def changed(path, value):
    data = target = copy.deepcopy(NOTE)
    *parents, last = path
    for key in parents:
        target = target[key]
    if value is None:
        del target[last]
    else:
        target[last] = value
    return request(data)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (changed(["message", "extra"], 1), "message has 'extra'"),
        (changed(["message", "text"], None), "message lacks 'text'"),
        (changed(["message", "blob"], None), "message lacks 'blob'"),
        (changed(["message", "blob"], "hello"), "message.blob must be bytes"),
        (changed(["message", "text"], 5), "message.text must be a string"),
        (changed(["message", "yes"], "no"), "message.yes must be True or False"),
        (changed(["message", "id"], "0x12"), "message.id must be exactly 32 bytes"),
        (changed(["message", "id"], "0x" + "zz" * 32), "message.id must be bytes"),
        (changed(["message", "pair"], [1]), "message.pair must be a list of exactly 2"),
        (changed(["message", "pair"], [1, 256]), "message.pair[1] does not fit uint8"),
        (changed(["message", "pair"], [1, 2.0]), "message.pair[1] must be an int"),
        (changed(["domain", "chainId"], "0x1"), "domain.chainId is ethereum:1"),
        (changed(["domain", "chainID"], 1), "domain has 'chainID'"),
        (changed(["domain", "verifyingContract"], "0x12"), "domain.verifyingContract"),
        (changed(["types", "EIP712Domain"], fields("string name")), "would not be signed"),
        (changed(["types", "Note"], fields("uint x")), "uint256"),
        (changed(["types", "Note"], fields("bool x,bool x")), "used twice"),
        (changed(["types", "uint256"], []), "cannot be a struct's name"),
        (changed(["primaryType"], "Other"), "does not declare"),
        (changed(["primaryType"], None), "primary_type is required"),
        ({"network": "ethereum:1", "request": request(NOTE)}, "The chains differ"),
        ({"network": "solana", "request": plain("hi")}, "Only EVM"),
        ({"request": plain("hi"), "chainId": 1}, "inside request"),
        ({"messageType": "eip7702", "data": {}}, "message_type"),
        ({"chainId": 1}, "needs messageType"),
        (plain("0xdeadbeef"), "text or the hex"),
        (plain(5), "must be a string"),
        (plain("0x" + "9c" * 32, encoding="hex"), "bare hash"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(agent, reviewer, given, words):
    response = agent.sign_message(given)
    assert response.error in ("Invalid request", "Refused")
    assert words in response.error_message
    assert not reviewer.seen


def test_a_fresh_nonce_does_not_pay_twice(make_agent):
    agent = make_agent()
    first = agent.sign_message(request(authorization(1)), idempotency_key="rent").unwrap()
    again = agent.sign_message(request(authorization(1)), idempotency_key="rent").unwrap()
    assert (again.replayed, again.formattedSignature) == (True, first.formattedSignature)
    fresh = agent.sign_message(request(authorization(2)), idempotency_key="rent")
    assert fresh.error_details["code"] == "already_signed"

    agent.sign_message(request(authorization(3))).unwrap()
    after_kill = make_agent(session_id=agent.sessionId, previous="interrupted")
    retry = after_kill.sign_message(request(authorization(4)))
    assert retry.error_details["code"] == "already_signed"


def test_manual_execution_holds_it_until_it_is_approved(make_agent):
    agent = make_agent(execution_mode="manual", manifest='allowedExecutionModes = ["manual"]')
    held = agent.sign_message(request(permit(agent.sessionWalletAddress))).unwrap()
    assert (held.status, held.formattedSignature, held.v) == ("suggested", "", None)
    assert SPENDER in agent.operation(held.suggestionId).unwrap().summary
    agent.job.runtime.road.decide(held.suggestionId, approve=True)
    later = make_agent(session_id=agent.sessionId)
    signed = later.operation(held.suggestionId).unwrap().result
    assert signer_of(held.digest, signed.formattedSignature) == agent.sessionWalletAddress


def test_a_session_with_anothers_address_sends_but_does_not_sign():
    agent = AgentContext(sessionId=77, sessionWalletAddress=SPENDER)
    assert agent.sign_message(plain("hi")).error_details["code"] == "no_key_for_address"
    agent.transfer(
        {"network": "ethereum:8453", "to": "0x" + "12" * 20, "token": "USDC", "amount": 1}
    ).unwrap()
    held = agent.evm.read("ethereum:8453", USDC, "balanceOf(address)(uint256)", SPENDER).unwrap()
    assert held == 10**10 - 1
