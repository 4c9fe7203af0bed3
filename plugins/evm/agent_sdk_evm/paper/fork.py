"""Shadow mode's `--fork`: the real network as it is now, under the session's own changes.

Each job forks afresh, since most endpoints serve only recent state. What the session's
transactions wrote is kept in `services.state`, and is laid over each new fork.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from agent_sdk_core import Call, Results, RpcError, ServiceError, Services
from agent_sdk_evm.abi import Function
from agent_sdk_evm.networks import Network
from agent_sdk_evm.node import Node
from agent_sdk_evm.paper.anvil import Anvil, find_anvil
from agent_sdk_evm.paper.balances import PROBE, credited, is_first_time, unsettable
from agent_sdk_evm.paper.blocks import load, save
from agent_sdk_evm.paper.sending import receive
from agent_sdk_evm.paper.store import Store
from agent_sdk_evm.paper.world import World

# A first call to a contract makes anvil fetch each slot that it touches.
TIMEOUT_SECONDS = 120
SENDS = ("eth_sendRawTransaction", "eth_sendRawTransactionSync")
RECORDED = ("eth_getTransactionByHash", "eth_getTransactionReceipt", "debug_traceTransaction")
CALL_TRACER = {"tracer": "callTracer"}
DIFF_TRACER = {"tracer": "prestateTracer", "tracerConfig": {"diffMode": True}}
SETTERS = {"balance": "anvil_setBalance", "nonce": "anvil_setNonce", "code": "anvil_setCode"}

# By "ADDRESS/FIELD", where the field is a key of `SETTERS` or a storage slot; in hex.
type _Changes = dict[str, str]


class ForkNode:
    """The store is the truth. If anvil may differ from it, anvil is dropped and forked again."""

    def __init__(self, services: Services, network: Network) -> None:
        self._services = services
        self._upstream = Node(services, network, real=True).rpc
        self._program = find_anvil(services)
        self._store = Store(services, f"fork/{network.chain_id}", {})
        self._lock = threading.RLock()
        self._anvil: Anvil | None = None
        services.on_close(self._stop)

    def batch(self, calls: Sequence[Call], *, writes: bool = False, timeout: float = 0) -> Results:
        results = Results()
        with self._lock:
            for sends, group in groupby(calls, key=lambda call: call[0] in SENDS):
                some = list(group)
                results += [self._send(*call) for call in some] if sends else self._read(some)
        return results

    def set_balance(self, owner: str, token: str | None, amount: int) -> None:
        self._adjust(owner, token, lambda _: amount, None)

    def credit(self, owner: str, token: str | None, amount: int, once: str) -> None:
        self._adjust(owner, token, lambda held: credited(held, amount, token), once)

    def place(
        self, address: str, code: bytes, storage: Mapping[int, int], *, construct: bool = False
    ) -> None:
        """A fork has the real contracts, so it takes no stand-ins."""

    def _stop(self) -> None:
        with self._lock:
            if anvil := self._anvil:
                self._anvil = None
                anvil.stop()

    @contextmanager
    def _in_step_with_store(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._stop()
            raise

    def _ask(self, calls: Sequence[Call]) -> list[Any]:
        if self._anvil is None:
            # A dead or wrong endpoint is better reported by us than by anvil.
            self._upstream.batch([("eth_blockNumber", [])])
            self._anvil = Anvil(self._services, self._program, self._upstream)
            with self._in_step_with_store():
                self._restore()
        with self._in_step_with_store():
            return self._anvil.rpc.batch(calls, writes=True, timeout=TIMEOUT_SECONDS)

    def _require(self, *calls: Call) -> list[Any]:
        results = self._ask(calls)
        for (method, _), result in zip(calls, results, strict=True):
            if isinstance(result, RpcError):
                raise ServiceError(f"The fork failed at {method}: {result.message}")
        return results

    def _restore(self) -> None:
        stored = self._store.items("changed/").items()
        self._apply({key.removeprefix("changed/"): value.decode() for key, value in stored})
        # An earlier job's receipts must not be from the future.
        highest = self._store.atomically(lambda world: world.number("highest"))
        if (behind := highest - int(self._require(("eth_blockNumber", []))[0], 16)) > 0:
            self._require(("anvil_mine", [hex(behind), "0x0"]))

    def _apply(self, changes: _Changes) -> None:
        calls: list[Call] = []
        for key, value in changes.items():
            address, field = key.split("/")
            if field in SETTERS:
                calls.append((SETTERS[field], [address, value]))
            else:
                calls.append(("anvil_setStorageAt", [address, field, f"0x{int(value, 16):064x}"]))
        self._require(*calls)

    def _read(self, calls: list[Call]) -> list[Any]:
        results = self._ask(calls)
        for row, (method, params) in enumerate(calls):
            if method in RECORDED and list(params[1:]) in ([], [CALL_TRACER]):
                record = self._record(params[0])
                results[row] = record[RECORDED.index(method)] if record else results[row]
        return results

    def _record(self, transaction_hash: str) -> Any:
        key = f"transaction/{transaction_hash.lower()}"
        return self._store.atomically(lambda world: load(world, key))

    def _send(self, method: str, params: Sequence[Any]) -> Any:
        raw = params[0]
        received = receive(raw, lambda signer: signer)
        [count] = self._require(("eth_getTransactionCount", [received.sender, "latest"]))
        # anvil would queue it, and later mine it unseen.
        if received.transaction.nonce > int(count, 16):
            return RpcError(-32000, "nonce too high")
        with self._in_step_with_store():
            [receipt] = self._ask([("eth_sendRawTransactionSync", [raw])])
            if isinstance(receipt, RpcError):
                self._ask([("anvil_dropTransaction", [received.hash])])
                return receipt
            transaction, trace, diff = self._require(
                ("eth_getTransactionByHash", [received.hash]),
                ("debug_traceTransaction", [received.hash, CALL_TRACER]),
                ("debug_traceTransaction", [received.hash, DIFF_TRACER]),
            )

            def record(world: World) -> None:
                save(world, f"transaction/{received.hash}", [transaction, receipt, trace])
                world.put("highest", int(receipt["blockNumber"], 16))
                _keep(world, _changes_in(diff))

            self._store.atomically(record)
        return receipt if method.endswith("Sync") else received.hash

    def _adjust(
        self, owner: str, token: str | None, change: Callable[[int], int], once: str | None
    ) -> None:
        def record(world: World) -> _Changes:
            if once is not None and not is_first_time(world, once):
                return {}
            changes = {key.lower(): hex(change(held))}
            _keep(world, changes)
            return changes

        with self._lock:
            if token is None:
                [balance] = self._require(("eth_getBalance", [owner, "latest"]))
                key, held = f"{owner}/balance", int(balance, 16)
            else:
                key, held = self._find_balance(owner, token)
            changes = self._store.atomically(record)
            with self._in_step_with_store():
                self._apply(changes)

    def _find_balance(self, owner: str, token: str) -> tuple[str, int]:
        """Of the slots that `balanceOf` reads, the one whose value it returns; and that value."""
        call = {"to": token, "data": "0x" + Function("balanceOf(address)").encode([owner]).hex()}
        [touched] = self._require(
            ("debug_traceCall", [call, "latest", {"tracer": "prestateTracer"}])
        )
        probe = f"0x{PROBE:064x}"
        for address, account in touched.items():
            for slot, value in account.get("storage", {}).items():
                override = {address: {"stateDiff": {slot: probe}}}
                if self._ask([("eth_call", [call, "latest", override])]) == [probe]:
                    return f"{address}/{slot}", int(value, 16)
        raise unsettable(token)


def _keep(world: World, changes: _Changes) -> None:
    world.writes.update({f"changed/{key}": value.encode() for key, value in changes.items()})


def _changes_in(diff: Mapping[str, Any]) -> _Changes:
    """A slot that was cleared is in the diff's `pre` alone."""
    changes = {
        f"{address}/{slot}": "0x0"
        for address, account in diff["pre"].items()
        for slot in account.get("storage", {})
    }
    for address, account in diff["post"].items():
        fields = {field: account[field] for field in SETTERS if field in account}
        for field, value in (fields | account.get("storage", {})).items():
            changes[f"{address}/{field}"] = hex(value) if isinstance(value, int) else value
    return changes
