"""Spares a token transfer its second run: the send can take over what the estimate found."""

from dataclasses import replace

from agent_sdk_evm.paper.tokens import is_ours
from agent_sdk_evm.paper.world import (
    GAS_LIMIT,
    STIPEND,
    Message,
    Run,
    World,
    balance_key,
    code_key,
    nonce_key,
)


class Rehearsal:
    """The latest run of one of our own tokens.

    If it succeeded and called no one, it depends only on the message and the slots that it read.
    """

    def __init__(self) -> None:
        self._latest: tuple[Message, dict[str, bytes], Run] | None = None

    def note(self, world: World, message: Message, outcome: Run) -> None:
        code = code_key(message.to or "")
        if is_ours(world.get(code)) and not (message.value or outcome.error or outcome.minds_gas):
            read = {key: world.get(key) for key in (code, *outcome.slots_read)}
            self._latest = _essence(message), read, outcome

    def repeat(self, below: World, message: Message) -> Run | None:
        """What running the message would give, if that is already known."""
        if (latest := self._latest) is None:
            return None
        rehearsed, read, outcome = latest
        if (
            _essence(message) != rehearsed
            or not outcome.gas_spent + STIPEND <= message.gas <= rehearsed.gas
            or any(below.get(key) != value for key, value in read.items())
        ):
            return None
        world = below.branch()
        world.add(nonce_key(message.sender), 1)
        world.add(balance_key(message.sender), -outcome.gas_used * message.gas_price)
        return replace(outcome, writes=outcome.writes | world.writes)


def _essence(message: Message) -> Message:
    return message._replace(gas=GAS_LIMIT, gas_price=0)
