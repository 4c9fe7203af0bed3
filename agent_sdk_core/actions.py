"""`@action`: one signature gives validation, the envelope, the docs and the MCP tool."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property, wraps
from typing import Annotated, Any, Protocol, get_origin, get_type_hints, overload

from pydantic import BaseModel, FailFast, TypeAdapter

from agent_sdk_core.awaitables import AwaitableList
from agent_sdk_core.decimal_context import isolate_decimal_context
from agent_sdk_core.errors import AgentError, InvalidRequestError, as_agent_error, did_you_mean
from agent_sdk_core.forking import ForkGuard
from agent_sdk_core.models import check_size, explain
from agent_sdk_core.response import Response
from agent_sdk_core.session import Clock
from agent_sdk_core.transport.deadline import Timeout, enforce_timeout

_FORK_GUARD_ATTRIBUTE = "_agent_sdk_fork_guard"


class Action[R](Protocol):
    """A bound action. Its arguments are checked as it runs, as a dict may stand for a model."""

    def __call__(self, *args: Any, **kwargs: Any) -> R: ...


class ListAction[R](Protocol):
    """A bound action that answers one request with one response, and a list with a list."""

    @overload
    def __call__(self, request: list[Any], /, **kwargs: Any) -> AwaitableList[R]: ...
    @overload
    def __call__(self, request: Mapping[str, Any] | BaseModel, /, **kwargs: Any) -> R: ...


def _build_adapter(annotation: Any) -> TypeAdapter[Any]:
    # A list stops at its first invalid row: errors for all rows can take hundreds of megabytes.
    is_list = get_origin(annotation) is list
    return TypeAdapter(Annotated[annotation, FailFast()] if is_list else annotation)


class ActionSpec:
    """What an action's signature declares. Its validators are built on first use."""

    def __init__(self, method: Callable[..., Any], *, takes_list: bool) -> None:
        self.method = method
        self.takes_list = takes_list
        self._good_shapes: set[tuple[int, tuple[str, ...]]] = set()

    @cached_property
    def signature(self) -> inspect.Signature:
        """The signature without `self`, with its annotations resolved."""
        hints = get_type_hints(self.method, include_extras=True)
        declared = list(inspect.signature(self.method).parameters.values())[1:]
        return inspect.Signature(
            [each.replace(annotation=hints.get(each.name, Any)) for each in declared],
            return_annotation=hints.get("return", Any),
        )

    @cached_property
    def _adapters(self) -> dict[str, TypeAdapter[Any]]:
        return {
            name: _build_adapter(parameter.annotation)
            for name, parameter in self.signature.parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }

    @cached_property
    def _positional(self) -> list[str]:
        kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
        return [name for name, each in self.signature.parameters.items() if each.kind in kinds]

    @cached_property
    def _variadic(self) -> list[inspect.Parameter]:
        parameters = self.signature.parameters
        return [each for name, each in parameters.items() if name not in self._adapters]

    @cached_property
    def _timeout(self) -> inspect.Parameter | None:
        parameter = self.signature.parameters.get("timeout")
        return parameter if parameter and parameter.annotation == Timeout else None

    def _check_shape(self, count: int, keywords: tuple[str, ...]) -> None:
        """Binding is slow, so each shape of call is bound once."""
        if (count, keywords) in self._good_shapes:
            return
        try:
            self.signature.bind(*range(count), **dict.fromkeys(keywords))
        except TypeError as error:
            known = self.signature.parameters
            hint = "".join(did_you_mean(name, known) for name in keywords if name not in known)
            raise InvalidRequestError(f"{self.method.__name__}(): {error}.{hint}") from None
        self._good_shapes.add((count, keywords))

    def _valid(self, name: str, value: Any) -> Any:
        try:
            check_size(value)
            adapter = self._adapters.get(name)
            return adapter.validate_python(value) if adapter else value
        except ValueError as error:
            raise InvalidRequestError(explain(error, name)) from None

    @isolate_decimal_context
    def call(self, owner: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the method with validated arguments, or raise `InvalidRequestError`."""
        if guard := getattr(owner, "__dict__", {}).get(_FORK_GUARD_ATTRIBUTE):
            guard.ensure_not_forked()
        self._check_shape(len(args), tuple(kwargs))
        named = list(map(self._valid, self._positional, args, strict=False))
        rest = args[len(named) :]
        # What `*args` or `**kwargs` gathers is one value, so the limits hold for its total.
        for each in self._variadic:
            others = {name: value for name, value in kwargs.items() if name not in self._adapters}
            self._valid(each.name, rest if each.kind is each.VAR_POSITIONAL else others)
        keywords = {name: self._valid(name, value) for name, value in kwargs.items()}
        if self._timeout is None:
            return self.method(owner, *named, *rest, **keywords)
        arguments = dict(zip(self._positional, named, strict=False)) | keywords
        with enforce_timeout(Clock(), arguments.get("timeout", self._timeout.default)):
            return self.method(owner, *named, *rest, **keywords)


def attach_fork_guard(owner: object, guard: ForkGuard) -> None:
    """Make the actions of `owner` fail in a forked child, before they wait for any lock."""
    if isinstance(attributes := getattr(owner, "__dict__", None), dict):
        attributes[_FORK_GUARD_ATTRIBUTE] = guard


def action_spec(member: object) -> ActionSpec | None:
    """The declaration behind an action, or None for anything else."""
    spec = getattr(member, "__action__", None)
    return spec if isinstance(spec, ActionSpec) else None


def _declared[F](call: F, spec: ActionSpec) -> F:
    vars(call)["__action__"] = spec
    return call


def action_with[R: Response[Any]](envelope: type[R]) -> Callable[[Callable[..., Any]], Action[R]]:
    """`@action`, with a subclass of `Response` as the envelope."""

    def decorate(method: Callable[..., Any]) -> Action[R]:
        spec = ActionSpec(method, takes_list=False)

        @wraps(method)
        def call(self: object, /, *args: Any, **kwargs: Any) -> R:
            try:
                return envelope(success=True, data=spec.call(self, args, kwargs))
            except Exception as error:
                return envelope.failed(as_agent_error(error))

        return _declared(call, spec)

    return decorate


def action[T](method: Callable[..., T]) -> Action[Response[T]]:
    """Validate a method's arguments by its signature, and wrap its result or error."""
    return action_with(Response)(method)


def list_action[R: Response[Any]](
    envelope: type[R],
) -> Callable[[Callable[..., list[Any]]], ListAction[R]]:
    """Declare an action whose caller may pass one request or a list of them.

    The method takes a list as its first argument, and returns data or an `AgentError`
    for each row. An exception fails every row.
    """

    def decorate(method: Callable[..., list[Any]]) -> ListAction[R]:
        spec = ActionSpec(method, takes_list=True)

        @wraps(method)
        def call(self: object, /, *args: Any, **kwargs: Any) -> Any:
            name = next(iter(spec.signature.parameters))
            given = args[0] if args else kwargs.pop(name, None)
            several = isinstance(given, list | tuple)
            rows = list(given) if several else [given]
            try:
                answers = spec.call(self, (rows, *args[1:]), kwargs)
            except Exception as raised:
                error = as_agent_error(raised)
                if not several:
                    error.message = error.message.replace(f"{name}[0]", name)
                # One shared response, since `rows` may be far over the size limit.
                failure = envelope.failed(error)
                return AwaitableList([failure] * len(rows)) if several else failure
            responses = [
                envelope.failed(each)
                if isinstance(each, AgentError)
                else envelope(success=True, data=each)
                for each in answers
            ]
            return AwaitableList(responses) if several else responses[0]

        return _declared(call, spec)

    return decorate
