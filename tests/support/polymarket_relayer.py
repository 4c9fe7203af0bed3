"""The stand-in's relayer, which verifies a wallet's batches and runs them on anvil."""

import time
import uuid

from agent_sdk_polymarket.accounts import accounts_of
from tests.support import polymarket_chain as chain
from tests.support.polymarket_clob import require, signer_of, typed
from tests.support.polymarket_server import check_hmac, route

RELAYER_KEY = "made-up-relayer-key"
BATCH = "address wallet,uint256 nonce,uint256 deadline,Call[] calls"
CALL = "address target,uint256 value,bytes data"
EXCHANGES = (chain.EXCHANGE, chain.NEG_RISK_EXCHANGE, chain.EXCHANGE_V3)
TARGETS = {chain.PUSD, chain.CTF, chain.MANAGER, chain.OFFRAMP, chain.ROUTER}
TARGETS |= {chain.ADAPTER, chain.NEG_RISK_ADAPTER}


class RelayerRoutes:
    def _check_relayer_key(self, request, address):
        headers = request.headers
        if "RELAYER_API_KEY" not in headers:
            key = self.builder_keys.get(headers["POLY_BUILDER_API_KEY"])
            return check_hmac(request, "POLY_BUILDER", key)
        given = headers["RELAYER_API_KEY"], headers["RELAYER_API_KEY_ADDRESS"]
        return require(given == (RELAYER_KEY, address), "invalid authorization", 401)

    @route("GET /deployed")
    def _deployed(self, request):
        return {"deployed": self.polygon.has_code(request.get("address"))}

    @route("GET /v1/account/transactions/params")
    def _nonce(self, request):
        self._check_relayer_key(request, address := request.get("address"))
        return {"address": chain.OPERATOR, "nonce": str(self.nonces.get(address, 0))}

    @route(r"GET /v1/account/transactions/([\w-]+)")
    def _relayed(self, request, id_):
        return self.relayed[id_]

    @route("POST /submit")
    def _submit(self, request):
        body = request.body
        self._check_relayer_key(request, key := body["from"])
        require(body["to"] == chain.FACTORY, "invalid factory")
        if body["type"] == "WALLET-CREATE":
            self.polygon.deploy_wallet(wallet := accounts_of(key)["deposit"].wallet)
            tx_hash, worked = self.polygon.execute(wallet, [])
        else:
            tx_hash, worked = self._run_batch(key, body)
        id_ = str(uuid.uuid4())
        self.relayed[id_] = {
            "transaction_id": id_,
            "transaction_hash": tx_hash,
            "state": "STATE_CONFIRMED" if worked else "STATE_FAILED",
            "error_msg": None if worked else "execution reverted",
        }
        return {"transactionID": id_, "state": "STATE_NEW", "transactionHash": ""}

    def _run_batch(self, key, body):
        batch, nonce = body["depositWalletParams"], self.nonces.get(key, 0)
        wallet, deadline = batch["depositWallet"], int(batch["deadline"])
        owned = [each.wallet for each in accounts_of(key).values() if each.kind == "deposit"]
        require(wallet in owned and self.polygon.has_code(wallet), "wallet is not deployed")
        calls = [each | {"value": int(each["value"])} for each in batch["calls"]]
        signed = {
            "wallet": wallet,
            "nonce": int(body["nonce"]),
            "deadline": deadline,
            "calls": calls,
        }
        domain = {"name": "DepositWallet", "version": "1", "verifyingContract": wallet}
        digest = typed(domain, signed, Batch=BATCH, Call=CALL)[2]
        require(signer_of(digest, bytes.fromhex(body["signature"][2:])) == key, "invalid signature")
        require(deadline > time.time(), "deadline has passed")
        stale = f"batch nonce {body['nonce']} does not match on-chain nonce {nonce}"
        require(signed["nonce"] == nonce, stale)
        require(
            {each["target"] for each in calls} <= TARGETS - self.blocked_targets, "call blocked"
        )
        for call in calls:
            is_approval, data = call["data"].startswith("0x095ea7b3"), call["data"].lower()
            if is_approval and any(each[2:].lower() in data for each in EXCHANGES):
                require(data.endswith("f" * 64), "call blocked: bounded approval")
        pairs = [(each["target"], each["data"]) for each in calls]
        tx_hash, worked = self.polygon.execute(wallet, pairs, body["signature"])
        self.nonces[key] = nonce + worked
        return tx_hash, worked
