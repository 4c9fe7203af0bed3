"""A Solana JSON-RPC node on loopback: paper's node, with real signatures, blocks, lag and faults.

    with SolanaNode() as node:
        wallet = node.new_wallet()  # 10 SOL and 10,000 USDC
        agent = make_agent("live", keys=[str(wallet)], config={"RPC_SOLANA": node.url},
                           manifest='walletType = "solana"')

`python -m tests.support.solana_node [FINALITY SECONDS]` prints a URL and serves until its input
ends. Fund a wallet there with `requestAirdrop`.
"""

import hashlib
import json
import struct
import sys
import threading
import time
from base64 import b64decode, b64encode
from collections import Counter, deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from solders.hash import Hash
from solders.keypair import Keypair
from solders.message import MessageV0, MessageV1
from solders.pubkey import Pubkey
from solders.transaction import SanitizeError, VersionedTransaction

from agent_sdk_core import InvalidRequestError, RpcError
from agent_sdk_solana import addresses, messages
from agent_sdk_solana.accounts import Account
from agent_sdk_solana.paper.bank import Bank
from agent_sdk_solana.paper.node import LIFETIME_BLOCKS, SECONDS_PER_BLOCK, Node, status_of
from agent_sdk_solana.rpc import MAINNET_GENESIS
from agent_sdk_solana.tokens import USDC as _USDC
from agent_sdk_solana.tokens import Mint, spl_token

USDC = _USDC.asset.address
FIRST_HEIGHT = 400_000_000
# Slots that had no block. Code that takes a slot for a height is wrong by this much.
SKIPPED_SLOTS = 22_000_000
STATUS_CACHE_SLOTS = 300
_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"


def new_address():
    return str(Keypair().pubkey())


class _Refusal(Exception):
    def __init__(self, *error):
        self.error = RpcError(*error)


class SolanaNode(Node):
    """A transaction runs, and is final, `finality` seconds after it is accepted.

    Set these at any time:
    `dropping`: answer each send with its signature, but forward nothing.
    `status_lag`: statuses come from a node that many slots behind.
    `first_slot`: history before it is pruned.
    `confirmation`: the `confirmationStatus` of whatever has landed.
    `prices`: recent priority fees.
    `delay`: seconds added to each HTTP request.
    """

    def __init__(self, *, finality=0.0, genesis=MAINNET_GENESIS):
        super().__init__()
        self.bank = Bank()
        self.finality, self.genesis = finality, genesis
        self.dropping, self.status_lag, self.first_slot, self.delay = False, 0, 0, 0.0
        self.confirmation, self.prices = "finalized", [0] * 150
        # By signature, oldest first: the transaction and its record.
        self.landed = {}
        # Each transaction that was sent here, repeats included.
        self.received = []
        self.calls, self.requests = Counter(), 0
        self.lock = threading.RLock()
        self._queue, self._faults = deque(), []
        self._height, self._since, self._salt = FIRST_HEIGHT, time.monotonic(), bytes(Keypair())
        self.methods |= {
            "getBalance": lambda address, options=None: self.in_context(self.balance(address)),
            "getBlock": self.get_block,
            "getBlockHeight": lambda options=None: self.height(),
            "getFirstAvailableBlock": lambda: self.first_slot,
            "getGenesisHash": lambda: self.genesis,
            "getRecentPrioritizationFees": self.get_recent_prioritization_fees,
            "getSignaturesForAddress": self.get_signatures_for_address,
            "requestAirdrop": self.request_airdrop,
        }

    # Setting the scene.

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.node = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *raised):
        self._server.shutdown()
        self._server.server_close()

    def new_wallet(self, lamports=10 * 10**9, usdc=10_000 * 10**6):
        """A funded keypair. `str(wallet)` is its key, and `str(wallet.pubkey())` its address."""
        wallet = Keypair()
        self.fund(wallet.pubkey(), lamports)
        if usdc:
            self.fund(wallet.pubkey(), usdc, USDC)
        return wallet

    def fund(self, owner, amount, mint=None):
        """Add to the owner's lamports, or to its associated account of `mint`."""
        with self.lock:
            self.bank.set_balance(str(owner), self._mint(mint), self.balance(owner, mint) + amount)

    def balance(self, owner, mint=None):
        with self.lock:
            self._run_due()
            return self.bank.balance(str(owner), self._mint(mint))

    def _mint(self, address):
        if address in (None, addresses.SYSTEM):
            return None
        return Mint(spl_token(str(address), "", 0), self.bank.get(str(address)).program)

    def add_mint(self, symbol="TEST", decimals=6, program=addresses.TOKEN):
        with self.lock:
            self.bank.add_mint(Mint(spl_token(address := new_address(), symbol, decimals), program))
        return address

    def add_lookup_table(self, keys):
        header = struct.pack("<IQQB", 1, 2**64 - 1, 0, 0).ljust(56, b"\0")
        data = header + b"".join(bytes(Pubkey.from_string(str(key))) for key in keys)
        with self.lock:
            table = Account(self.bank.rent(len(data)), addresses.LOOKUP_TABLE, data)
            self.bank.put(address := new_address(), table)
        return address

    def send(self, instructions, *signers):
        """Land someone else's transaction at once, and return its signature."""
        message = MessageV0.try_compile(signers[0].pubkey(), instructions, [], self.latest())
        return self.land(VersionedTransaction(message, signers))

    def land(self, transaction):
        with self.lock:
            super().accept(transaction)
        return str(transaction.signatures[0])

    def fault(self, method, instead, times=1):
        """Answer that method's next calls with `instead(real)`; `real()` carries the call out."""
        with self.lock:
            self._faults += [(method, instead)] * times

    def clear_faults(self):
        with self.lock:
            self._faults.clear()

    # Blocks.

    def latest(self):
        return self.blockhash(self.height())

    def freeze(self):
        """From now on, only `advance` makes blocks."""
        self._height, self._since = self.height(), None

    def advance(self, blocks):
        with self.lock:
            self._run_due()
            self._height += blocks

    def now(self):
        return time.time()

    def height(self):
        passed = time.monotonic() - self._since if self._since else 0
        return self._height + int(passed / SECONDS_PER_BLOCK)

    def slot(self):
        return self.height() + SKIPPED_SLOTS

    def blockhash(self, height):
        number = height.to_bytes(8, "little")
        return Hash(number + hashlib.sha256(self._salt + number).digest()[:24])

    def is_recent(self, blockhash):
        height = int.from_bytes(bytes(blockhash)[:8], "little")
        age = self.height() - height
        return 0 <= age <= LIFETIME_BLOCKS and blockhash == self.blockhash(height)

    def find(self, signature):
        return self.landed.get(signature, (None, None))[1]

    def keep(self, transaction, record):
        self.landed[str(transaction.signatures[0])] = transaction, record

    def accept(self, transaction):
        if not self.dropping and all(transaction.verify_with_results()):
            self._queue.append((time.monotonic() + self.finality, transaction))

    def _run_due(self):
        while self._queue and self._queue[0][0] <= time.monotonic():
            super().accept(self._queue.popleft()[1])

    # JSON-RPC.

    def reply(self, request):
        method, params = request["method"], request.get("params") or []
        with self.lock:
            self._run_due()
            self.calls[method] += 1
            if fault := next((each for each in self._faults if each[0] == method), None):
                self._faults.remove(fault)
                answer = fault[1](lambda: self._checked(method, params))
            else:
                answer = self._checked(method, params)
        if not isinstance(answer, RpcError):
            return {"jsonrpc": "2.0", "result": answer, "id": request["id"]}
        error = {"code": answer.code, "message": answer.message}
        error |= {"data": answer.data} if answer.data else {}
        return {"jsonrpc": "2.0", "error": error, "id": request["id"]}

    def _checked(self, method, params):
        options = params[-1] if params and isinstance(params[-1], dict) else {}
        if (options.get("minContextSlot") or 0) > self.slot():
            message = "Minimum context slot has not been reached"
            return RpcError(-32016, message, {"contextSlot": self.slot()})
        if method.endswith(("sendTransaction", "simulateTransaction", "getMultipleAccounts")):
            assert options.get("encoding") == "base64", "This node speaks only base64"
        try:
            return self.answer(method, params)
        except _Refusal as refusal:
            return refusal.error
        except (ValueError, TypeError, SanitizeError) as error:
            return RpcError(-32602, f"Invalid params: {error}")

    def decode(self, wire):
        raw = b64decode(wire)
        transaction = VersionedTransaction.from_bytes(raw)
        transaction.sanitize()
        if len(raw) > (4096 if isinstance(transaction.message, MessageV1) else 1232):
            raise InvalidRequestError(f"too large: {len(raw)} bytes")
        return transaction

    def request_airdrop(self, address, lamports, options=None):
        self.fund(address, lamports)
        return str(Keypair().sign_message(b""))

    def get_epoch_info(self, options=None):
        epoch, index = divmod(self.slot(), 432_000)
        more = {"epoch": epoch, "slotIndex": index, "slotsInEpoch": 432_000}
        return super().get_epoch_info(options) | more | {"transactionCount": len(self.landed)}

    def get_latest_blockhash(self, options=None):
        height = self.height()
        value = {"blockhash": str(self.blockhash(height))}
        value["lastValidBlockHeight"] = height + LIFETIME_BLOCKS
        return {"context": {"slot": height + SKIPPED_SLOTS}, "value": value}

    def get_block(self, slot, options):
        if slot < self.first_slot:
            text = f"Block {slot} cleaned up, does not exist on node. First available block: "
            return RpcError(-32001, f"{text}{self.first_slot}")
        if slot > self.slot():
            return RpcError(-32004, f"Block not available for slot {slot}")
        height = slot - SKIPPED_SLOTS
        return {
            "blockHeight": height,
            "blockTime": int(self.now()),
            "blockhash": str(self.blockhash(height)),
            "parentSlot": slot - 1,
            "previousBlockhash": str(self.blockhash(height - 1)),
        }

    def get_multiple_accounts(self, addresses, options):
        _at_most(100, addresses)
        return super().get_multiple_accounts(addresses, options)

    def get_recent_prioritization_fees(self, addresses=()):
        _at_most(128, addresses)
        slot = self.slot()
        return [{"slot": slot - n, "prioritizationFee": fee} for n, fee in enumerate(self.prices)]

    def get_signature_statuses(self, signatures, options=None):
        _at_most(256, signatures)
        reached = self.slot() - self.status_lag
        searches = (options or {}).get("searchTransactionHistory")
        oldest = min(reached - STATUS_CACHE_SLOTS, self.first_slot if searches else reached)

        def status(record):
            if record is None or not oldest <= record["slot"] <= reached:
                return None
            more = {"confirmations": None, "confirmationStatus": self.confirmation}
            return status_of(record) | more | {"status": _status(record["meta"]["err"])}

        return {"context": {"slot": reached}, "value": [status(self.find(s)) for s in signatures]}

    def get_signatures_for_address(self, address, options=None):
        """Newest first. An address that only a lookup table loads is not matched."""
        options = options or {}
        if not 0 < (limit := options.get("limit", 1000)) <= 1000:
            return RpcError(-32602, "Invalid limit; max 1000")
        signatures = list(reversed(self.landed))
        if before := options.get("before"):
            if before not in self.landed:
                return RpcError(-32020, f"Transaction {before} not found")
            signatures = signatures[signatures.index(before) + 1 :]
        key, newest_slot = Pubkey.from_string(address), self.slot() - self.status_lag
        return [
            {
                "signature": signature,
                "slot": record["slot"],
                "err": record["meta"]["err"],
                "memo": None,
                "blockTime": record["blockTime"],
                "confirmationStatus": "finalized",
            }
            for signature in signatures
            for transaction, record in [self.landed[signature]]
            if key in transaction.message.account_keys
            and self.first_slot <= record["slot"] <= newest_slot
        ][:limit]

    def get_transaction(self, signature, options=None):
        transaction, record = self.landed.get(signature, (None, None))
        if record is None or record["slot"] < self.first_slot or self.confirmation == "processed":
            return None
        version = {MessageV0: 0, MessageV1: 1}.get(type(transaction.message), "legacy")
        if version != "legacy" and version > (options or {}).get(
            "maxSupportedTransactionVersion", -1
        ):
            text = f"Transaction version ({version}) is not supported by the requesting client."
            return RpcError(-32015, text)
        more = {"innerInstructions": [], "rewards": [], "status": _status(record["meta"]["err"])}
        return record | {
            "meta": record["meta"] | more,
            "transaction": _as_json(transaction),
            "version": version,
        }

    def simulate_transaction(self, wire, options):
        message = self.decode(wire).message
        loaded = getattr(message, "address_table_lookups", ())
        count = len(message.account_keys)
        count += sum(len(each.writable_indexes + each.readonly_indexes) for each in loaded)
        if len((options.get("accounts") or {}).get("addresses", ())) > count:
            return RpcError(-32602, f"Too many accounts provided; max {count}")
        answer = super().simulate_transaction(wire, options)
        return answer | {"value": _NOT_SIMULATED | answer["value"]}

    def send_transaction(self, wire, options):
        self.received.append(transaction := self.decode(wire))
        if not options.get("skipPreflight") and not all(transaction.verify_with_results()):
            return RpcError(-32003, "Transaction signature verification failure")
        answer = super().send_transaction(wire, options)
        if isinstance(answer, RpcError):
            return RpcError(answer.code, answer.message, _NOT_SIMULATED | answer.data)
        return answer


_NOT_SIMULATED = dict.fromkeys(
    ("innerInstructions", "loadedAccountsDataSize", "replacementBlockhash", "returnData")
)


def _at_most(limit, items):
    if len(items) > limit:
        raise _Refusal(-32602, f"Too many inputs provided; max {limit}")


def _status(err):
    return {"Ok": None} if err is None else {"Err": err}


def _base58(data):
    number, digits = int.from_bytes(data), ""
    while number:
        number, digit = divmod(number, 58)
        digits = _BASE58[digit] + digits
    return "1" * (len(data) - len(data.lstrip(b"\0"))) + digits


def _as_json(transaction):
    message, header = transaction.message, transaction.message.header
    shown = {
        "accountKeys": list(map(str, message.account_keys)),
        "header": {
            "numReadonlySignedAccounts": header.num_readonly_signed_accounts,
            "numReadonlyUnsignedAccounts": header.num_readonly_unsigned_accounts,
            "numRequiredSignatures": header.num_required_signatures,
        },
        "instructions": [
            {
                "accounts": list(each.accounts),
                "data": _base58(each.data),
                "programIdIndex": each.program_id_index,
                "stackHeight": None,
            }
            for each in message.instructions
        ],
        "recentBlockhash": str(message.recent_blockhash),
    }
    if messages.table_addresses(message):
        shown["addressTableLookups"] = [
            {
                "accountKey": str(each.account_key),
                "readonlyIndexes": list(each.readonly_indexes),
                "writableIndexes": list(each.writable_indexes),
            }
            for each in message.address_table_lookups
        ]
    return {"message": shown, "signatures": list(map(str, transaction.signatures))}


def wire(transaction):
    """A transaction in base64."""
    return b64encode(bytes(transaction)).decode()


class _Server(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        node, size = self.server.node, int(self.headers["Content-Length"])
        if len(body := self.rfile.read(size)) < size:
            return
        node.requests += 1
        time.sleep(node.delay)
        asked = json.loads(body)
        answer = list(map(node.reply, asked)) if isinstance(asked, list) else node.reply(asked)
        text = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    with SolanaNode(finality=float(sys.argv[1]) if sys.argv[1:] else 0.0) as serving:
        print(serving.url, flush=True)
        sys.stdin.read()
