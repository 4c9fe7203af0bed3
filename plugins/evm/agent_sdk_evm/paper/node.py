"""A node in this process. It opens no socket, and keeps its chain in `services.state`."""

from collections.abc import Callable, Mapping, Sequence

from agent_sdk_core import (
    Call,
    ConfigurationError,
    Results,
    Services,
)
from agent_sdk_evm.networks import Network
from agent_sdk_evm.paper.balances import adjust, credited, is_first_time
from agent_sdk_evm.paper.blocks import KEPT_BLOCKS, Blocks, Refusal
from agent_sdk_evm.paper.calls import failure_of, run
from agent_sdk_evm.paper.methods import Methods
from agent_sdk_evm.paper.rehearsal import Rehearsal
from agent_sdk_evm.paper.store import Store
from agent_sdk_evm.paper.tokens import (
    built_in_contracts,
)
from agent_sdk_evm.paper.world import (
    Message,
    Surroundings,
    World,
    account,
    code_key,
    nonce_key,
    slots,
)


class PaperNode:
    """Each batch, credit or placement is one atomic, durable commit."""

    def __init__(self, services: Services, network: Network) -> None:
        self._services = services
        self._network = network
        self._rehearsal = Rehearsal()
        self._store = Store(services, f"paper/{network.chain_id}", _genesis(network))
        # A killed job's receipts must outlast the next job's look at them, however many they are.
        self._keep_from = 0
        self._keep_from = self._work(lambda blocks: blocks.head) - KEPT_BLOCKS
        if services.paper("evm"):
            from agent_sdk_evm.paper.settings import placements

            for address, code, storage, construct in list(placements(services, network)):
                self.place(address, code, storage, construct=construct)

    def batch(self, calls: Sequence[Call], *, writes: bool = False, timeout: float = 0) -> Results:
        def answer(blocks: Blocks) -> Results:
            methods = Methods(blocks, self._runs_as, self._rehearsal)
            return Results(methods.answer(method, params) for method, params in calls)

        return self._work(answer)

    def set_balance(self, owner: str, token: str | None, amount: int) -> None:
        self._work(lambda blocks: adjust(blocks, owner, token, lambda _: amount))

    def credit(self, owner: str, token: str | None, amount: int, once: str) -> None:
        def add(blocks: Blocks) -> None:
            if is_first_time(blocks.world, once):
                adjust(blocks, owner, token, lambda held: credited(held, amount, token))

        self._work(add)

    def place(
        self, address: str, code: bytes, storage: Mapping[int, int], *, construct: bool = False
    ) -> None:
        def put(blocks: Blocks) -> None:
            world = blocks.world.branch()
            if world.get(code_key(address)):
                return
            if construct:
                self._construct(world, blocks.upcoming(), address, code)
                world.writes.update(slots(address, storage))
            else:
                world.writes.update(account(address, code, storage))
            blocks.mine(world.writes)

        self._work(put)

    def _construct(self, world: World, block: Surroundings, address: str, code: bytes) -> None:
        """The session's wallet deploys it, and so owns it, but uses no gas and no nonce."""
        deployer = self._services.address(self._network.name)
        try:
            outcome = run(world, block, Message(deployer, None, data=code), at=address)
            if outcome.error or not outcome.output:
                raise failure_of(outcome) if outcome.error else Refusal("it returned no code")
        except Refusal as refusal:
            raise ConfigurationError(
                f"The constructor of the paper contract {address} failed: {refusal.error.message}."
                " Check its creationCode and arguments.",
                code="constructor_failed",
            ) from None
        world.writes.update(outcome.writes)
        del world.writes[nonce_key(deployer)]

    def _work[T](self, work: Callable[[Blocks], T]) -> T:
        now, chain_id = int(self._services.clock.now()), self._network.chain_id
        return self._store.atomically(
            lambda world: work(Blocks(world, chain_id, now, self._keep_from))
        )

    def _runs_as(self, signer: str) -> str:
        """The session's throwaway key sends as the session's address, whichever that is."""
        services, network = self._services, self._network.name
        return services.address(network) if signer == services.signer(network).address else signer


def _genesis(network: Network) -> dict[str, bytes]:
    genesis: dict[str, bytes] = {}
    for address, contract in built_in_contracts(network).items():
        genesis |= account(address, *contract)
    return genesis
