"""Crashes and lost replies, put between the core and any kind's senders."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal, NamedTuple, get_args

from agent_sdk_core import (
    AgentError,
    Attempt,
    Draft,
    Leg,
    Report,
    Runtime,
    Sender,
    UnavailableError,
    did_you_mean,
)

type Point = Literal[
    "before_record", "before_submit", "after_submit", "after_check", "before_return"
]
type Reports = Sequence[Report | AgentError]


class Crash(BaseException):
    """Stands for the death of the job's process."""


class Visit(NamedTuple):
    """A job's passing of a point. At "before_return" there is no step."""

    point: Point
    kind: str
    step: str | None

    def __str__(self) -> str:
        return _place(*self)


def _place(point: Point, kind: str | None, step: str | None) -> str:
    """In the words of the arguments that choose it."""
    given = {"at": point, "kind": kind, "step": step}
    return ", ".join(f"{name}={value!r}" for name, value in given.items() if value)


@dataclass(slots=True)
class Fault:
    """What is to happen at a point, after `skip` matching visits have passed."""

    effect: Literal["crash", "silence"]
    point: Point
    kind: str | None = None
    step: str | None = None
    skip: int = 0
    matched: int = 0

    def __post_init__(self) -> None:
        if self.point not in (points := get_args(Point.__value__)):
            raise ValueError(
                f"The point must be one of {', '.join(points)}.{did_you_mean(self.point, points)}"
            )

    def is_due(self, visit: Visit) -> bool:
        if visit != (self.point, self.kind or visit.kind, self.step or visit.step):
            return False
        self.matched += 1
        return self.matched > self.skip

    def __str__(self) -> str:
        place = _place(self.point, self.kind, self.step)
        return f"The {self.effect} ({place}{f', skip={self.skip}' if self.skip else ''})"


class _Altered:
    """An object with some members replaced. `guard` is called before any other is used."""

    def __init__(
        self, target: object, guard: Callable[[], None] = lambda: None, /, **members: object
    ) -> None:
        vars(self).update(members, _target=target, _guard=guard)

    def __getattr__(self, name: str) -> Any:
        self._guard()
        return getattr(self._target, name)


class Faults:
    """A sandbox's faults that have yet to happen, and every point that its jobs have passed."""

    def __init__(self) -> None:
        self.waiting: list[Fault] = []
        self.visits: list[Visit] = []
        # Set by a crash, until the job is cleaned up: its `finally` blocks must save nothing.
        self.is_dead = False


class Saboteur:
    """Brings the faults about in one job."""

    def __init__(self, faults: Faults, runtime: Runtime) -> None:
        self._faults = faults
        self._runtime = runtime
        # Operations of which no news comes, until their caller has been answered.
        self._silent: set[str] = set()
        kind, open_state, run_all = runtime.kind, runtime.open_state, runtime.road.run_all
        faulty = cache(self._faulty)
        vars(runtime).update(
            kind=lambda name: _Altered(
                kind(name), sender=lambda step: faulty(kind(name).sender(step))
            ),
            open_state=lambda plugin: _Altered(open_state(plugin), self._ensure_alive),
        )
        vars(runtime.road).update(run_all=partial(self._run_all, run_all))

    def _faulty(self, sender: Sender) -> _Altered:
        return _Altered(
            sender,
            sign=partial(self._sign, sender),
            submit=partial(self._submit, sender),
            check=partial(self._check, sender),
        )

    def _ensure_alive(self) -> None:
        if self._faults.is_dead:
            raise Crash("The job has crashed.")

    def _visit(self, visit: Visit) -> bool:
        """Crash if that is due, or return whether a silence is."""
        self._ensure_alive()
        faults = self._faults
        faults.visits.append(visit)
        if not (due := next((each for each in faults.waiting if each.is_due(visit)), None)):
            return False
        faults.waiting.remove(due)
        if due.effect == "silence":
            return True
        faults.is_dead = True
        self._runtime.cleanup.callback(setattr, faults, "is_dead", False)
        raise Crash(f"Crashed ({visit}).")

    def _pass(self, point: Point, legs: Sequence[Leg]) -> None:
        for leg in legs:
            if self._visit(Visit(point, leg.operation.kind, leg.step.name)):
                self._silent.update(each.operation.id for each in legs)
                raise UnavailableError("The sandbox lost a message.")

    def _run_all(self, run_all: Callable[..., Any], kind: str, *args: Any, **kwargs: Any) -> Any:
        self._ensure_alive()
        answers = run_all(kind, *args, **kwargs)
        self._silent.clear()
        self._visit(Visit("before_return", kind, None))
        return answers

    def _sign(self, sender: Sender, leg: Leg, draft: Draft, sequence: int | None) -> Attempt:
        attempt = sender.sign(leg, draft, sequence)
        self._pass("before_record", [leg])
        return attempt

    def _submit(self, sender: Sender, legs: Sequence[Leg], wait: float) -> Reports:
        self._pass("before_submit", legs)
        reports = sender.submit(legs, wait)
        self._pass("after_submit", legs)
        return reports

    def _check(self, sender: Sender, legs: Sequence[Leg]) -> Reports:
        if any(leg.operation.id in self._silent for leg in legs):
            raise UnavailableError("The sandbox lost a message.")
        reports = sender.check(legs)
        # Ended steps are looked at again on another thread, where no crash can be staged.
        self._pass("after_check", [leg for leg in legs if not leg.operation.ended])
        return reports
