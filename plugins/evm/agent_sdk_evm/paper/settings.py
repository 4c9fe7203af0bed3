"""The `[evm]` table of paper.toml: further tokens, and contracts."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from agent_sdk_core import (
    BaseUnits,
    ConfigurationError,
    InvalidRequestError,
    Request,
    Services,
    explain,
)
from agent_sdk_evm.abi import Function, parse_bytes, parse_integer
from agent_sdk_evm.addresses import parse_address
from agent_sdk_evm.networks import Network, find_network
from agent_sdk_evm.paper.tokens import LONGEST_NAME, LONGEST_SYMBOL, token_contract

type _Network = Annotated[str, AfterValidator(lambda text: "".join(text.split()).lower())]
type _Code = Annotated[bytes, PlainValidator(parse_bytes)]


class Placement(NamedTuple):
    """The arguments of `SimulatedNode.place`."""

    address: str
    code: bytes
    storage: dict[int, int]
    construct: bool = False


class _Token(Request):
    network: _Network
    address: str
    symbol: Annotated[str, Field(min_length=1, max_length=LONGEST_SYMBOL)]
    decimals: Annotated[int, Field(ge=0, le=77), BeforeValidator(parse_integer)]
    name: Annotated[str, Field(max_length=LONGEST_NAME)] = ""

    def placement(self, address: str) -> Placement:
        return Placement(address, *token_contract(self.symbol, self.decimals, self.name))


class _Contract(Request):
    network: _Network
    address: str
    code: _Code = b""
    creation_code: _Code = b""
    constructor: str = "()"
    arguments: tuple[Any, ...] = ()
    storage: dict[BaseUnits, BaseUnits] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_one_code(self) -> Self:
        if bool(self.code) == bool(self.creation_code):
            raise ValueError("needs either code (as deployed) or creationCode (as compiled)")
        if self.code and self.arguments:
            raise ValueError("has arguments, which only creationCode takes")
        return self

    def placement(self, address: str) -> Placement:
        if self.code:
            return Placement(address, self.code, self.storage)
        arguments = Function(f"constructor{self.constructor.strip()}").encode(self.arguments)[4:]
        return Placement(address, self.creation_code + arguments, self.storage, construct=True)


class _Table(Request):
    tokens: tuple[_Token, ...] = ()
    contracts: tuple[_Contract, ...] = ()


def placements(services: Services, network: Network) -> Iterator[Placement]:
    """What paper.toml puts on this network: tokens first, then contracts in their order."""
    try:
        table = _Table.model_validate(services.paper("evm"))
    except ValueError as error:
        raise ConfigurationError(f"paper.toml: {explain(error, 'evm')}") from None
    taken = {token.asset.address: f"the built-in {token.symbol}" for token in network.tokens}
    lists: dict[str, Sequence[_Token | _Contract]] = dict(table)
    for name, entries in lists.items():
        for index, entry in enumerate(entries):
            place = f"evm.{name}[{index}]"
            try:
                if find_network(entry.network).name != network.name:
                    continue
                address = parse_address(entry.address)
                if address in taken:
                    raise InvalidRequestError(f"{address} is {taken[address]}. Choose another.")
                taken[address] = f"taken by {place}"
                yield entry.placement(address)
            except InvalidRequestError as error:
                raise ConfigurationError(f"paper.toml: {place}: {error.message}") from None
