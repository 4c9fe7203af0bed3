"""One action as a tool: its name, its input schema, and how JSON becomes its arguments."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter
from typing import Annotated, Any, get_args

from pydantic import Field, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from agent_sdk_core import ActionSpec, IdempotencyKey, InvalidRequestError, Result

KEY = "idempotency_key"
KEY_HELP = (
    "Names this payment, and no other, for good: say what it is for and when. If a call times "
    "out or its outcome is unknown, repeat it with the same key, which never pays twice."
)

type Recall = Callable[[type[Result], str], Result]


class _Schemas(GenerateJsonSchema):
    """Leaves out the titles that only repeat a field's name: a model reads every word."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}


@dataclass(frozen=True)
class ActionTool:
    """`path` is what follows `agent.`."""

    path: str
    spec: ActionSpec

    @property
    def name(self) -> str:
        # MCP allows dots, but the APIs of some models do not.
        return self.path.removeprefix("platforms.").replace(".", "_")

    @property
    def moves_money(self) -> bool:
        return KEY in self._parameters

    @property
    def description(self) -> str:
        return inspect.getdoc(self.spec.method) or f"Calls agent.{self.path}."

    @property
    def _parameters(self) -> Mapping[str, Parameter]:
        return self.spec.signature.parameters

    def _row_type(self, parameter: Parameter) -> Any:
        """What the list holds, if this argument may be one request or a list of them."""
        is_rows = self.spec.takes_list and parameter.name == next(iter(self._parameters))
        return next(iter(get_args(parameter.annotation)), Any) if is_rows else None

    @cached_property
    def _recalled(self) -> dict[str, type[Result]]:
        """The arguments that are another action's data, such as a quote, and have an id."""
        types = {n: self._row_type(p) or p.annotation for n, p in self._parameters.items()}
        return {
            name: each
            for name, each in types.items()
            if isinstance(each, type) and issubclass(each, Result) and "id" in each.model_fields
        }

    def _accepted(self, parameter: Parameter) -> Any:
        one = (row := self._row_type(parameter)) or parameter.annotation
        if parameter.name == KEY:
            one, row = IdempotencyKey, any(_is_list(each) for each in get_args(one))
        elif parameter.name in self._recalled:
            one = Annotated[str, Field(description="Its id, from an earlier call.")] | one
        if parameter.kind is Parameter.VAR_POSITIONAL:
            return list[one]  # type: ignore[valid-type]
        return one | list[one] if row else one  # type: ignore[valid-type]

    def input_schema(self) -> dict[str, Any]:
        named = [p for p in self._parameters.values() if p.kind is not Parameter.VAR_KEYWORD]
        schemas, definitions = TypeAdapter.json_schemas(
            [(each.name, "validation", TypeAdapter(self._accepted(each))) for each in named],
            schema_generator=_Schemas,
        )
        properties = {name: schema for (name, _), schema in schemas.items()}
        for each in named:
            if each.name == KEY:
                properties[KEY]["description"] = KEY_HELP
            elif isinstance(each.default, str | int | float):
                properties[each.name]["default"] = each.default
        required = [
            each.name
            for each in named
            if each.name == KEY
            or (each.default is Parameter.empty and each.kind is not Parameter.VAR_POSITIONAL)
        ]
        return definitions | {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": len(named) < len(self._parameters),
        }

    def arguments(
        self, given: Mapping[str, Any], recall: Recall
    ) -> tuple[list[Any], dict[str, Any]]:
        """A call's JSON as positional and keyword arguments. The action validates them."""
        keywords = dict(given)
        if self.moves_money:
            _ensure_keyed(keywords.get(KEY))
        for name in self._recalled.keys() & keywords.keys():
            keywords[name] = _recalling(keywords[name], self._recalled[name], recall)
        positional: list[Any] = []
        for name, parameter in self._parameters.items():
            if parameter.kind is Parameter.VAR_POSITIONAL:
                if not isinstance(rest := keywords.pop(name, []), list):
                    raise InvalidRequestError(f"{name} must be a list.")
                positional += rest
            elif parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD):
                value = keywords.pop(name, parameter.default)
                if value is Parameter.empty:
                    takes = ", ".join(self._parameters)
                    raise InvalidRequestError(f"{name} is required. {self.name} takes: {takes}.")
                positional.append(value)
        return positional, keywords


def _is_list(annotation: Any) -> bool:
    return getattr(annotation, "__origin__", None) is list


def _ensure_keyed(key: object) -> None:
    keys = key if isinstance(key, list) else [key]
    if not keys or not all(isinstance(each, str) and each.strip() for each in keys):
        raise InvalidRequestError(
            f"This tool moves money, so it needs a string in {KEY}. Nothing was done. {KEY_HELP}",
            code="missing_idempotency_key",
        )


def _recalling(value: Any, model: type[Result], recall: Recall) -> Any:
    if isinstance(value, list):
        return [recall(model, each) if isinstance(each, str) else each for each in value]
    return recall(model, value) if isinstance(value, str) else value
