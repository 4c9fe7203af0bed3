"""The JSON-RPC methods that the sender calls, answered from a `Bank`."""

import json
from abc import ABC, abstractmethod
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from solders.hash import Hash
from solders.transaction import VersionedTransaction

from agent_sdk_core import InvalidRequestError, RpcError
from agent_sdk_solana.accounts import Account
from agent_sdk_solana.paper.bank import Bank
from agent_sdk_solana.rpc import INVALID_PARAMS, METHOD_NOT_FOUND, PREFLIGHT_FAILED

LIFETIME_BLOCKS = 150
SECONDS_PER_BLOCK = 0.2
RENT_EXEMPT_EPOCH = 2**64 - 1

type Options = Mapping[str, Any]
# What is kept of a landed transaction: a reply to `getTransaction`, with only its account keys.
type Record = dict[str, Any]


class Node(ABC):
    """A subclass gives it blocks, and somewhere to keep what has landed."""

    bank: Bank

    def __init__(self) -> None:
        self.methods: dict[str, Callable[..., Any]] = {
            "getEpochInfo": self.get_epoch_info,
            "getFirstAvailableBlock": lambda: 0,
            "getLatestBlockhash": self.get_latest_blockhash,
            "getMinimumBalanceForRentExemption": lambda size: self.bank.rent(size),
            "getMultipleAccounts": self.get_multiple_accounts,
            "getRecentPrioritizationFees": lambda addresses: [],
            "getSignatureStatuses": self.get_signature_statuses,
            "getTransaction": self.get_transaction,
            "sendTransaction": self.send_transaction,
            "simulateTransaction": self.simulate_transaction,
        }

    @abstractmethod
    def height(self) -> int: ...

    @abstractmethod
    def slot(self) -> int: ...

    @abstractmethod
    def now(self) -> float: ...

    @abstractmethod
    def blockhash(self, height: int) -> Hash: ...

    @abstractmethod
    def is_recent(self, blockhash: Hash) -> bool: ...

    @abstractmethod
    def find(self, signature: str) -> Record | None: ...

    @abstractmethod
    def keep(self, transaction: VersionedTransaction, record: Record) -> None: ...

    def answer(self, method: str, params: Sequence[Any]) -> Any:
        """The result of one call, or an `RpcError`."""
        if method not in self.methods:
            return RpcError(METHOD_NOT_FOUND, "Method not found")
        try:
            return self.methods[method](*params)
        except InvalidRequestError as error:
            return RpcError(INVALID_PARAMS, f"invalid transaction: {error.message}")

    def in_context(self, value: Any) -> dict[str, Any]:
        return {"context": {"slot": self.slot()}, "value": value}

    def get_epoch_info(self, options: Options) -> dict[str, Any]:
        return {"absoluteSlot": self.slot(), "blockHeight": self.height()}

    def get_latest_blockhash(self, options: Options) -> dict[str, Any]:
        height = self.height()
        blockhash, limit = str(self.blockhash(height)), height + LIFETIME_BLOCKS
        return self.in_context({"blockhash": blockhash, "lastValidBlockHeight": limit})

    def get_multiple_accounts(self, addresses: Sequence[str], options: Options) -> Any:
        return self.in_context([to_json(self.bank.get(address)) for address in addresses])

    def get_signature_statuses(self, signatures: Sequence[str], options: Options) -> Any:
        return self.in_context([status_of(self.find(signature)) for signature in signatures])

    def get_transaction(self, signature: str, options: Options) -> Any:
        return self.find(signature)

    def simulate_transaction(self, wire: str, options: Options) -> Any:
        return self.in_context(self._simulate(self.decode(wire), options))

    def send_transaction(self, wire: str, options: Options) -> Any:
        transaction = self.decode(wire)
        if not options.get("skipPreflight"):
            err = self.objection(transaction) or self.bank.error_of(transaction)
            if err is not None:
                message = f"Transaction simulation failed: {json.dumps(err)}"
                return RpcError(PREFLIGHT_FAILED, message, self._simulate(transaction, {}))
        self.accept(transaction)
        return str(transaction.signatures[0])

    def decode(self, wire: str) -> VersionedTransaction:
        return VersionedTransaction.from_bytes(b64decode(wire))

    def objection(self, transaction: VersionedTransaction) -> str | None:
        """Why no block can take it now, whatever it does."""
        if not self.is_recent(transaction.message.recent_blockhash):
            return "BlockhashNotFound"
        return "AlreadyProcessed" if self.find(str(transaction.signatures[0])) else None

    def accept(self, transaction: VersionedTransaction) -> None:
        """Put it in a block, unless it is late, has landed before or cannot pay its fee."""
        if self.objection(transaction):
            return
        meta, _ = self.bank.run(transaction, keep=True)
        if meta["err"] is None or meta["preBalances"][0] != meta["postBalances"][0]:
            message = {"accountKeys": [str(key) for key in transaction.message.account_keys]}
            record = {"slot": self.slot(), "blockTime": int(self.now()), "meta": meta}
            self.keep(transaction, record | {"transaction": {"message": message}})

    def _simulate(self, transaction: VersionedTransaction, options: Options) -> dict[str, Any]:
        err = None if options.get("replaceRecentBlockhash") else self.objection(transaction)
        if err:
            return {"err": err, "logs": [], "accounts": None, "unitsConsumed": 0}
        meta, after = self.bank.run(transaction, keep=False)
        accounts = options.get("accounts") and [
            None if meta["err"] else to_json(after[each] if each in after else self.bank.get(each))
            for each in options["accounts"]["addresses"]
        ]
        logs, units = meta.pop("logMessages"), meta.pop("computeUnitsConsumed")
        return meta | {"logs": logs, "unitsConsumed": units, "accounts": accounts}


def status_of(record: Record | None) -> dict[str, Any] | None:
    if record is None:
        return None
    return {"slot": record["slot"], "err": record["meta"]["err"], "confirmationStatus": "finalized"}


def to_json(account: Account | None) -> dict[str, Any] | None:
    if account is None:
        return None
    return {
        "lamports": account.lamports,
        "owner": account.program,
        "data": [b64encode(account.data).decode(), "base64"],
        "executable": account.executable,
        "rentEpoch": RENT_EXEMPT_EPOCH,
        "space": len(account.data),
    }
