"""`AgentContext`: what `run(agent)` gets, and what a notebook or test makes by hand."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from agent_sdk_core import Context, CurrentPosition, Mode, Runtime

if TYPE_CHECKING:
    from types import TracebackType

    from agent_sdk.by_hand import HandMadeJob
    from agent_sdk.home import Home
    from agent_sdk_evm.contracts import Contracts
    from agent_sdk_evm.messages import Messages
    from agent_sdk_memory.memory import Memory
    from agent_sdk_swidge.capability import Swidge
    from agent_sdk_wallet.balances import Balances
    from agent_sdk_wallet.history import History
    from agent_sdk_wallet.positions import Positions
    from agent_sdk_wallet.prices import Prices
    from agent_sdk_wallet.sending import Sending

__all__ = ["AgentContext", "CurrentPosition"]


class AgentContext(Context):
    """Makes a paper session with that address and holdings, or attaches to `sessionId`.

    It counts as a job, which ends with `close()`, with the process, or when a newer context
    for the session is made in this process.
    """

    # For editors alone: at run time, these come from whichever plugins are active.
    if TYPE_CHECKING:
        memory: Memory
        evm: Contracts
        swidge: Swidge
        sign_message = Messages.sign_message
        currentPositions: list[CurrentPosition]
        get_current_positions = Positions.get_current_positions
        sign_and_send = Sending.sign_and_send
        transfer = Sending.transfer
        validate_transfer = Sending.validate_transfer
        token = Balances.token
        balance = Balances.balance
        price = Prices.price
        transactions = History.transactions

        def address(self, network: str) -> str: ...

    _job: HandMadeJob | None = None

    def __init__(
        self,
        sessionId: int | None = None,
        sessionWalletAddress: str | None = None,
        currentPositions: Sequence[CurrentPosition | Mapping[str, Any]] | None = None,
        settings: Mapping[str, Any] | None = None,
        mode: Mode = "paper",
        *,
        home: Home | None = None,
    ) -> None:
        from agent_sdk.by_hand import HandMadeJob

        self._job = HandMadeJob(
            home, sessionId, sessionWalletAddress, currentPositions, settings, mode
        )
        super().__init__(self._job.runtime)
        if self._job.shown_positions is not None:
            self.currentPositions = self._job.shown_positions

    @classmethod
    def of(cls, runtime: Runtime) -> Self:
        """The context of a job that the host runs."""
        context = cls.__new__(cls)
        Context.__init__(context, runtime)
        return context

    def close(self, error: BaseException | None = None) -> None:
        """End the job of a context made by hand."""
        if self._job:
            self._job.end(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close(error)
