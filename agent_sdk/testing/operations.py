"""The contract suite for a kind of operation."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from types import MappingProxyType
from typing import Any

import pytest

from agent_sdk.agent_context import AgentContext
from agent_sdk.testing.faults import Visit
from agent_sdk.testing.sandboxes import Sandbox
from agent_sdk_core import Asset, Effects, Flow, RefusedError, Response, hookimpl

with_and_without_a_key = pytest.mark.parametrize("key", [None, "key"], ids=["no key", "a key"])


class OperationContract:
    """Subclass it under a name that starts with `Test`, and write `pay`, `pay_other` and `paid`."""

    # Arguments for each `Sandbox`, such as `plugins` or `paper`.
    options: Mapping[str, Any] = MappingProxyType({})

    def set_up(self, agent: AgentContext) -> None:
        """Do what must come first, such as a deposit before a withdrawal."""

    def pay(self, agent: AgentContext, key: str | None) -> Response[Any]:
        """Ask for one payment, the same each time, with that idempotency key."""
        raise NotImplementedError

    def pay_other(self, agent: AgentContext, key: str) -> Response[Any]:
        """Ask for a payment that differs from it, such as in the amount."""
        raise NotImplementedError

    def paid(self, sandbox: Sandbox) -> Decimal | int:
        """A number that each payment changes alike. Read the chain or venue, not the history."""
        raise NotImplementedError

    @contextmanager
    def _sandbox(self, **options: Any) -> Iterator[Sandbox]:
        with Sandbox(**{**self.options, **options}) as sandbox:
            sandbox.run(self.set_up)
            sandbox.approve()
            sandbox.home.faults.visits.clear()
            yield sandbox

    def _ask(self, sandbox: Sandbox, key: str | None) -> Response[Any] | None:
        """Pay in a job of its own, a second after the last. None if that job crashed."""
        answers = []
        sandbox.advance(seconds=1)
        sandbox.run(lambda agent: answers.append(self.pay(agent, key)))
        return next(iter(answers), None)

    def _succeed(self, sandbox: Sandbox, key: str | None) -> Any:
        answer = self._ask(sandbox, key)
        assert answer is not None
        assert answer.success, f"{answer.error}: {answer.error_message}"
        return answer.data

    def _recover(self, sandbox: Sandbox, key: str | None) -> None:
        """Ask again. What never arrived may have lapsed by now, and is then asked for afresh."""
        if not self._ask(sandbox, key):
            self._succeed(sandbox, key)

    def _rehearse(self) -> tuple[Decimal | int, Decimal | int, list[Visit]]:
        """`paid` before and after an undisturbed payment, and the points that it passes."""
        with self._sandbox() as sandbox:
            before = self.paid(sandbox)
            self._succeed(sandbox, None)
            visits, after = list(sandbox.home.faults.visits), self.paid(sandbox)
        assert after != before, "`paid` did not change with a payment."
        assert "after_submit" in {each.point for each in visits}, "No step was ever submitted."
        return before, after, visits

    def test_equal_requests_are_separate_payments(self) -> None:
        before, once, _ = self._rehearse()
        with self._sandbox() as sandbox:
            results = [self._succeed(sandbox, None) for _ in range(2)]
            assert [each.replayed for each in results] == [False, False]
            assert self.paid(sandbox) - once == once - before

    def test_a_key_pays_once(self) -> None:
        with self._sandbox() as sandbox:
            first, once = self._succeed(sandbox, "key"), self.paid(sandbox)
            sandbox.advance(days=1)
            again = self._succeed(sandbox, "key")
            assert (again.replayed, again.operationId) == (True, first.operationId)
            assert self.paid(sandbox) == once

    def test_a_key_is_refused_for_another_payment(self) -> None:
        with self._sandbox() as sandbox:
            self._succeed(sandbox, "key")
            other = self.pay_other(sandbox.agent, "key")
            code = (other.error_details or {}).get("code")
            assert code == "key_conflict", "`identity` must tell the two payments apart."

    @with_and_without_a_key
    def test_a_crash_at_every_step_pays_once(self, key: str | None) -> None:
        _, once, visits = self._rehearse()
        for number, visit in enumerate(visits):
            with self._sandbox() as sandbox:
                earlier = visits[:number].count(visit)
                sandbox.crash(visit.point, kind=visit.kind, step=visit.step, skip=earlier)
                assert self._ask(sandbox, key) is None, f"The job outlived a crash ({visit})."
                if visit.point in ("before_submit", "after_submit"):
                    # The job that takes it up dies too, before it records what it found.
                    sandbox.crash("after_check", kind=visit.kind, step=visit.step)
                    self._ask(sandbox, key)
                self._recover(sandbox, key)
                assert self.paid(sandbox) == once, f"Not paid once after a crash ({visit})."

    @with_and_without_a_key
    def test_a_lost_message_at_every_step_pays_once(self, key: str | None) -> None:
        _, once, visits = self._rehearse()
        for number, visit in enumerate(visits):
            if visit.point not in ("before_submit", "after_submit"):
                continue
            with self._sandbox() as sandbox:
                sandbox.lose_reply(
                    delivered=visit.point == "after_submit",
                    kind=visit.kind,
                    step=visit.step,
                    skip=visits[:number].count(visit),
                )
                self._ask(sandbox, key)
                assert not sandbox.journal[-1].ended, f"It ended with no evidence ({visit})."
                self._recover(sandbox, key)
                assert self.paid(sandbox) == once, f"Not paid once after a silence ({visit})."

    def test_nothing_moves_until_a_person_approves(self) -> None:
        before, once, _ = self._rehearse()
        with self._sandbox(execution_mode="manual") as sandbox:
            assert self._succeed(sandbox, None).suggested
            assert self.paid(sandbox) == before, "It paid before anyone approved."
            sandbox.advance(minutes=1)
            assert [each.error for each in sandbox.approve()] == [None]
            sandbox.settle()
            assert self.paid(sandbox) == once

    def test_nothing_moves_if_review_refuses(self) -> None:
        reviewer = _Reviewer()
        plugins = {**self.options.get("plugins", {}), "contract_reviewer": reviewer}
        with self._sandbox(plugins=plugins) as sandbox:
            before = self.paid(sandbox)
            reviewer.refuses = True
            assert self.pay(sandbox.agent, None).error == "Refused"
            assert self.paid(sandbox) == before, "It paid before its review."

    def test_its_effects_and_history_tell_what_moved(self) -> None:
        with self._sandbox() as sandbox:
            # Positions cover a bridge's far end only once the history names it.
            self._succeed(sandbox, None)
            earlier, held = len(sandbox.journal), _holdings(sandbox)
            self._succeed(sandbox, None)
            operations = sandbox.journal[earlier:]
            assert any(not change.is_gas for each in operations for change in each.changes), (
                "The history has nothing of the payment."
            )
            for operation in operations:
                left = (c for c in operation.changes if c.direction == "out" and not c.is_gas)
                moved = Effects(tuple(Flow(each.token.asset, each.amount) for each in left))
                excess = moved.excess_over(operation.effects)
                assert excess is None, "More left than limits and a person were shown."
                for change in operation.changes:
                    held[change.token.asset] += change.net
            assert +held == _holdings(sandbox), "The history does not add up to the positions."


class _Reviewer:
    refuses = False

    @hookimpl
    def review_operation(self) -> None:
        if self.refuses:
            raise RefusedError("The contract suite refuses it.")


def _holdings(sandbox: Sandbox) -> Counter[Asset]:
    positions = sandbox.agent.get_current_positions().unwrap().positions
    return Counter(
        {Asset(p.network, p.assetAddress, p.tokenId): int(p.currentQty) for p in positions}
    )
