"""Fills a store through release 0.1.0. It uses that release's names: see generate.py."""

import hashlib
import os
import time
from dataclasses import replace

from harness import run_command
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.system_program import create_account_with_seed

from agent_sdk import AgentContext, approvals
from agent_sdk.home import Home
from agent_sdk.hosting import portfolio, presence
from agent_sdk.jobs import run_job
from agent_sdk.records.seals import Seal, mark_received
from agent_sdk.records.state import PluginState
from agent_sdk_core import Job, iso_time
from agent_sdk_evm.crypto import KeySigner, checksum
from agent_sdk_polymarket.testing import EXAMPLE_TOKEN_ID, resolve_market, set_book
from tests.support import solana_builders as solana

BASE, ETHEREUM, POLYGON = "ethereum:8453", "ethereum:1", "ethereum:137"
ARBITRUM, OPTIMISM, SOLANA = "ethereum:42161", "ethereum:10", "solana"
SWAP, POLYMARKET = "swidge.execute", "platforms.polymarket"
MARKET_ORDER, LIMIT_ORDER = f"{POLYMARKET}.market_order", f"{POLYMARKET}.limit_order"
FERRY_TOKEN_ID = "7001"
KEYLESS_REQUEST = {"network": ARBITRUM, "to": "0x" + "11" * 20, "amountFormatted": "7"}
PROJECT_FILES = {
    "circuit.toml": """
name = "treasurer"
version = "1.0"
runtimeIntervalMinutes = 60
settings.budget = { type = "integer", default = 1 }
settings.fail = { type = "boolean", default = false }
""",
    "paper.toml": f"""
[prices]
ETH = 2500

[[evm.tokens]]
network = "{BASE}"
address = "0x4ed4E862860beD51a9570b96d89aF5E1B0Efefed"
symbol = "DEGEN"
decimals = 18

[[swidge.bridges]]
to = "{ARBITRUM}"
seconds = 86400

[[swidge.bridges]]
to = "{OPTIMISM}"
outcome = "refund"

[[polymarket.markets]]
question = "Will the ferry run?"
token_ids = ["{FERRY_TOKEN_ID}"]
neg_risk = true
fee_rate = 0.05
fee_exponent = 2
bids = [[0.38, 100]]
asks = [[0.40, 100]]
""",
    "main.py": """
def run(agent):
    agent.memory.set("budget", str(agent.settings["budget"])).unwrap()
    agent.memory.set_json("clé ✓", {"amount": 2**70}, shared=True).unwrap()
    agent.log("Ran with ünïcode and 'quotes'.")
    if agent.settings["fail"]:
        agent.log(agent.transfer({"network": "nowhere"}), error=True)
        raise SystemExit("The setting `fail` is true.")
""",
}
REQUIRED_ASSETS = f"""
[[requiredAssets]]
network = "{BASE}"
address = "USDC"
minimumAmount = "1000000"
"""


def derive_bytes(name):
    return hashlib.sha256(f"agent-sdk fixture: {name}".encode()).digest()


def derive_payee(key, network=BASE):
    """Each payment has its own recipient, whose balance shows how often it was paid."""
    seed = derive_bytes(key)
    if network == SOLANA:
        return str(Keypair.from_seed(seed).pubkey())
    return checksum("0x" + seed[:20].hex())


def export_wallet(name, network=BASE):
    """Put a test key in the environment. Returns its `--wallet` options and its address."""
    seed, variable = derive_bytes(f"wallet {name}"), f"FIXTURE_KEY_{name.upper()}"
    if network == SOLANA:
        key, address = str(Keypair.from_seed(seed)), str(Keypair.from_seed(seed).pubkey())
    else:
        key, address = "0x" + seed.hex(), KeySigner(seed).address
    os.environ[variable] = key
    return ("--wallet", f"env:{variable}"), address


def repeat_option(option, *values):
    return [part for value in values for part in (option, value)]


def transfer(job, key, status="succeeded", network=BASE, token="USDC", fields=None, **options):
    request = {"network": network, "to": derive_payee(key, network), "token": token}
    request |= {"amountFormatted": "7"} | (fields or {})
    return job.submit(key, "transfer", request, status, **options)


def build_route(source, target, target_token="USDC", **fields):
    ends = {"from": {"network": source}, "to": {"network": target}}
    return ends | {"fromToken": "USDC", "toToken": target_token, "amountFormatted": "100"} | fields


def build_typed_data(agent, primary_type, fields, message):
    token = agent.token(BASE, "USDC").unwrap().address
    members = [field.split() for field in fields.split(",")]
    data = {
        "domain": {"name": "USD Coin", "version": "2", "chainId": 8453, "verifyingContract": token},
        "types": {primary_type: [{"name": name, "type": type_} for type_, name in members]},
        "primaryType": primary_type,
        "message": dict(zip((name for _, name in members), message, strict=True)),
    }
    return {"messageType": "eip712", "chainId": 8453, "data": data}


def sign_permits(job):
    owner, spender = job.agent.address(BASE), derive_payee("spender")
    fields = "address owner,address spender,uint256 value,uint256 nonce,uint256 deadline"
    permit = build_typed_data(job.agent, "Permit", fields, [owner, spender, 5 * 10**6, 0, 2**40])
    job.submit("permit", "sign_message", permit)
    fields = "address from,address to,uint256 value,uint256 validAfter,uint256 validBefore,"
    message = [owner, spender, 10**6, 0, 2**40, "0x" + "ab" * 32]
    request = build_typed_data(
        job.agent, "TransferWithAuthorization", fields + "bytes32 nonce", message
    )
    job.submit("authorization", "sign_message", request)


def build_solana_calls(job):
    """A request of `sign_and_send` in each form: a transaction, and instructions."""
    wallet, payee = job.agent.address(SOLANA), derive_payee("solana call", SOLANA)
    instruction = solana.as_json(solana.pay(wallet, payee, 2 * 10**7))
    return {
        "solana transaction": solana.sending(solana.v0(wallet, [solana.pay(wallet, payee, 10**7)])),
        "solana instructions": {"network": SOLANA, "request": {"instructions": [instruction]}},
    }


def build_account_creation(node, wallet):
    """A request of `sign_and_send` that pays an account's rent, and uses a lookup table."""
    owner = solana.key(derive_payee("program", SOLANA))
    account = Pubkey.create_with_seed(wallet, "seed", owner)
    parameters = {"from_pubkey": wallet, "to_pubkey": account, "base": wallet, "seed": "seed"}
    parameters |= {"lamports": node.bank.rent(8), "space": 8, "owner": owner}
    call = {"instructions": [solana.as_json(create_account_with_seed(parameters))]}
    call["lookup_tables"] = [node.add_lookup_table([account])]
    return {"network": SOLANA, "request": call}


def publish_versions(data_directory):
    """Version 1.0 requires no assets, and 2.0 does."""
    (project_directory := data_directory / "project").mkdir()
    for name, text in PROJECT_FILES.items():
        (project_directory / name).write_text(text, encoding="utf-8")
    run_command("publish", project_directory)
    manifest = PROJECT_FILES["circuit.toml"].replace('"1.0"', '"2.0"') + REQUIRED_ASSETS
    (project_directory / "circuit.toml").write_text(manifest, encoding="utf-8")
    run_command("publish", project_directory)
    return project_directory


def write_paper_history(recorder):
    """Every kind that has a paper side, completed."""
    recorder.start_session("paper", "--setting", "budget=7")
    assert run_job(Home(), recorder.get_record("paper")).status == "succeeded"
    with recorder.open_job("paper") as job:
        agent = job.agent
        fields = {"message": "January's rent", "expiresAt": iso_time(time.time() + 3600)}
        transfer(job, "rent", fields=fields)
        transfer(job, "native", token="ETH", fields={"amountFormatted": "0.1"})
        transfer(job, "to self", fields={"to": agent.address(BASE)})
        transfer(job, "spl", network=SOLANA)
        transfer(job, "sol", network=SOLANA, token="SOL", fields={"amountFormatted": "0.1"})
        for key, request in build_solana_calls(job).items():
            job.submit(key, "sign_and_send", request)
        call = {"to_address": derive_payee("call"), "value": "5", "gas": 300_000, "nonce": 3}
        call |= {"max_fee_per_gas": 10**10, "max_priority_fee_per_gas": 10**6}
        job.submit("call", "sign_and_send", {"network": BASE, "request": call})
        sign_permits(job)
        text = {"messageType": "eip191", "chainId": 8453, "data": {"message": "Sign in"}}
        job.submit("text", "sign_message", text)
        job.submit("vote", "sign_message", build_typed_data(agent, "Vote", "uint256 choice", [1]))
        fields = "address holder,address spender,uint256 nonce,uint256 expiry,bool allowed"
        message = [agent.address(BASE), derive_payee("spender"), 0, 0, True]
        job.submit("unlimited", "sign_message", build_typed_data(agent, "Permit", fields, message))
        options = {"slippage": "1", "priceImpact": "5", "allowUnknownImpact": True}
        job.submit("swap", SWAP, build_route(BASE, BASE, "ETH", **options))
        job.submit("bridge", SWAP, build_route(BASE, SOLANA))
        job.submit("refund", SWAP, build_route(BASE, OPTIMISM), "failed")
        job.submit("withdraw", f"{POLYMARKET}.withdraw", {"amountFormatted": "20"})
        request = {"amountFormatted": "2", "token": "pUSD"}
        job.submit("withdraw pusd", f"{POLYMARKET}.withdraw", request)
        job.submit("deposit", f"{POLYMARKET}.deposit", {"amountFormatted": "10"})
        ferry = {"tokenId": FERRY_TOKEN_ID, "side": "BUY"}
        job.submit("buy", MARKET_ORDER, ferry | {"size": 10, "worstPrice": "0.45"})
        job.submit("sell", MARKET_ORDER, ferry | {"side": "SELL", "size": 5})
        bid = ferry | {"shares": 10, "price": "0.3", "postOnly": True}
        bid["expiration"] = iso_time(time.time() + 86400)
        order = job.submit("cancelled bid", LIMIT_ORDER, bid, "resting")
        agent.platforms.polymarket.cancel(order.step.attempts[0].reference).unwrap()
        resolve_market(agent, FERRY_TOKEN_ID, pays=1)
        job.submit("redeem", f"{POLYMARKET}.redeem_positions", {"tokenIds": [FERRY_TOKEN_ID]})
        set_book(agent, EXAMPLE_TOKEN_ID, bids=[("0.44", 100)], asks=[("0.46", 100)])
        job.submit("held", MARKET_ORDER, {"tokenId": EXAMPLE_TOKEN_ID, "side": "BUY", "size": 3})
    portfolio.look(Home(), recorder.get_record("paper"))


def write_limited_session(recorder):
    """It has used 13 of its 100 USDC, and about 13 of its 50 USD a day."""
    options = repeat_option("--allocate", f"{BASE}/USDC=100", f"{BASE}/ETH=0.1")
    options += repeat_option("--limit", "per-day=50", "per-operation=45")
    options += repeat_option("--allow", derive_payee("limited"), derive_payee("spender"))
    recorder.start_session("limited")
    with recorder.open_job("limited") as job:
        transfer(job, "before allocation")
    run_command("update", "--session", recorder.session_ids["limited"], *options)
    with recorder.open_job("limited") as job:
        transfer(job, "limited")
        sign_permits(job)


def write_other_sessions(recorder, project_directory):
    recorder.start_session("paused", "--setting", "fail=true")
    assert run_job(Home(), recorder.get_record("paused")).status == "failed"
    run_command("pause", "--session", recorder.session_ids["paused"])
    summary = run_command("run", project_directory, "--new", "--json")
    recorder.session_ids["stopped"] = summary["sessionId"]
    with recorder.open_job("stopped") as job:
        bid = {"tokenId": EXAMPLE_TOKEN_ID, "side": "BUY", "shares": 10, "price": "0.3"}
        job.submit("bid", LIMIT_ORDER, bid, "resting")
    run_command("stop", "--session", summary["sessionId"])
    recorder.start_session("shadow", "--mode", "shadow", "--fork", ETHEREUM, agent="treasurer@1.0")
    with recorder.open_job("shadow") as job:
        transfer(job, "shadow")
        transfer(job, "forked", network=ETHEREUM)
    shares = {"network": POLYGON, "assetAddress": "0x4D97DCd97eC945f40cF65F87097ACe5EA0476045"}
    positions = [
        {"network": BASE, "assetAddress": "USDC", "currentQty": "50000000"},
        shares | {"tokenId": "42", "currentQty": "9000000", "avgUnitCost": "0.25"},
    ]
    with AgentContext(None, derive_payee("interactive"), positions) as agent:
        recorder.session_ids["interactive"] = agent.sessionId
        agent.get_current_positions().unwrap()
        agent.memory.set("budget", "3").unwrap()


def write_suggestions(recorder):
    recorder.start_session("manual", "--execution-mode", "manual")
    home, record = Home(), recorder.get_record("manual")
    with recorder.open_job("manual") as job:
        transfer(job, "expired", "suggested")
        job.agent.clear_suggested_transactions().unwrap()
        rejected = transfer(job, "rejected", "suggested")
        paid = transfer(job, "approved and paid", "suggested")
        unfunded = transfer(job, "unfunded", "suggested", fields={"amountFormatted": "9999"})
        withdrawn = transfer(job, "cancelled suggestion", "suggested")
        job.runtime.road.want([withdrawn.id], "cancel")
    approvals.decide(home, record, rejected.id, approve=False)
    for suggestion in (paid, unfunded):
        approvals.approve_and_send(home, record, suggestion.id)
    with recorder.open_job("manual") as job:
        transfer(job, "suggested", "suggested")
        job.submit("suggested swap", SWAP, build_route(BASE, BASE, "ETH"), "suggested")
        bid = {"tokenId": EXAMPLE_TOKEN_ID, "side": "BUY", "size": 4}
        job.submit("suggested order", MARKET_ORDER, bid, "suggested")
        approved = transfer(job, "approved", "suggested")
    approvals.decide(home, record, approved.id, approve=True)


def write_open_paper_operations(recorder):
    recorder.start_session("paper open")
    with recorder.open_job("paper open") as job:
        job.submit("slow bridge", SWAP, build_route(ETHEREUM, ARBITRUM), "pending", timeout=0.1)
        bid = {"tokenId": EXAMPLE_TOKEN_ID, "side": "BUY", "shares": 10, "price": "0.3"}
        job.submit("resting", LIMIT_ORDER, bid, "resting")
        job.submit("order to cancel", LIMIT_ORDER, bid | {"price": "0.2"}, "resting")
        job.lose_next_reply(is_delivered=False)
        order = {"tokenId": FERRY_TOKEN_ID, "side": "BUY", "size": 10}
        job.submit("unsent order", MARKET_ORDER, order, "unknown", timeout=0.1)
        for key, network, is_delivered in [
            ("unsent", BASE, False),
            ("unconfirmed", OPTIMISM, True),
            ("send to cancel", POLYGON, False),
            ("unconfirmed spl", SOLANA, True),
        ]:
            job.lose_next_reply(is_delivered=is_delivered)
            transfer(job, key, "unknown", network, timeout=0.1)
        job.lose_next_reply(is_delivered=True)
        job.agent.transfer(KEYLESS_REQUEST, timeout=0.1)
        for key in ("order to cancel", "send to cancel"):
            job.request_action(key, "cancel")
        job.agent.close(KeyboardInterrupt())


def write_host_records(recorder):
    """What a crash, a host, a Temporal worker and `move` leave, through the release's classes."""
    home, record = Home(), recorder.get_record("paused")
    session = replace(record.session, id=0, uid=derive_bytes("starting").hex()[:32])
    home.records.sessions.add(replace(record, session=session, status="starting"))
    home.records.sessions.end(recorder.get_record("live replacements").session)
    job = Job(id="job_killed", command="run", scheduled_at=iso_time(time.time()))
    home.records.jobs.begin(record.id, job)
    presence._notes(home).set("host", "who", b"process 1 on host, at http://127.0.0.1:8000")
    temporal_state = PluginState(home.records.database, "(temporal)")
    temporal_state.set("store", "queue", b"agent-sdk-0123abcd")
    temporal_state.set("told", str(record.id), b"paused")
    mark_received(home.records.database, Seal("0123abcd", "postgresql://host/store", True))
