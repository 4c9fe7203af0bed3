"""Hands legs to their senders: all of one sender's in one call, and the senders at once."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from agent_sdk_core.concurrency import at_once
from agent_sdk_core.errors import AgentError, as_agent_error
from agent_sdk_core.operations.kind import Sender
from agent_sdk_core.operations.model import Leg

if TYPE_CHECKING:
    from agent_sdk_core.runtime import Runtime


def sender_of(runtime: Runtime, leg: Leg) -> Sender:
    return runtime.kind(leg.operation.kind).sender(leg.step)


def ask_senders[T](
    runtime: Runtime,
    legs: Sequence[Leg],
    call: Callable[[Sender, list[Leg]], Sequence[T | AgentError]],
) -> list[T | AgentError]:
    """An answer for each leg, in order. A sender's exception is the answer for all of its legs."""
    answers: dict[int, T | AgentError] = {}
    groups: dict[Sender, list[int]] = {}
    for index, leg in enumerate(legs):
        try:
            groups.setdefault(sender_of(runtime, leg), []).append(index)
        except Exception as error:
            answers[index] = as_agent_error(error)

    def ask(sender: Sender) -> None:
        indexes = groups[sender]
        try:
            answers.update(zip(indexes, call(sender, [legs[i] for i in indexes]), strict=True))
        except Exception as error:
            answers.update(dict.fromkeys(indexes, as_agent_error(error)))

    at_once(ask, list(groups))
    return [answers[index] for index in range(len(legs))]
