"""The chain of a paper or shadow session: the live one, on a node of its own."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, StrictInt

from agent_sdk_core import (
    AgentError,
    Asset,
    ConfigurationError,
    Draft,
    InvalidRequestError,
    Leg,
    RefusedError,
    Request,
    Services,
    TransactionFailedError,
    explain,
    fund_paper_wallet,
    printable,
)
from agent_sdk_solana.addresses import NETWORK, TOKEN, TOKEN_2022, parse_address
from agent_sdk_solana.calls import programs_of
from agent_sdk_solana.chain import SolanaChain
from agent_sdk_solana.paper.saved import SavedNode
from agent_sdk_solana.rpc import Rpc, connect
from agent_sdk_solana.tokens import SOL, USDC, Mint, Mints, spl_token

# For a mint that a manifest or a swap names, but paper.toml does not declare.
DEFAULT_DECIMALS = 6


class _Declared(Request):
    address: str
    decimals: Annotated[StrictInt, Field(ge=0, le=19)]
    symbol: str = ""
    name: str = ""
    program: Literal["Token", "Token-2022"] = "Token"


class _Table(Request):
    tokens: list[_Declared] = []


class PaperChain(SolanaChain):
    first_look = 0.0

    def __init__(self, services: Services) -> None:
        self._node = SavedNode(services)
        super().__init__(services, self._node)
        self._real_mints = None
        if services.session.mode == "shadow":
            self._real_mints = Mints(services, Rpc(connect(services), services.clock))
        declared_mints = _declared_mints(services)
        self._declared_addresses = {mint.token.asset.address for mint in declared_mints}
        self._mirrored_addresses = {token.asset.address for token in self.tokens}
        for mint in declared_mints:
            self._issue(mint)
        fund_paper_wallet(services, self, {SOL.asset: 10 * 10**9, USDC.asset: 10_000 * 10**6})

    def transaction_url(self, reference: str) -> None:
        return None

    def set_paper_balance(self, owner: str, asset: Asset, amount: int) -> None:
        mint = self._mint_to_hold(asset)
        with self._node.opened(writes=True) as bank:
            bank.set_balance(owner, mint, amount)

    def credit_paper(self, owner: str, asset: Asset, amount: int, *, once: str) -> None:
        state, scope = self._services.state, self._services.session.uid
        mint = self._mint_to_hold(asset)
        with self._node.opened(writes=True) as bank:
            if not state.compare_and_set(scope, f"paper/credited/{once}", None, b""):
                return
            if (held := bank.balance(owner, mint)) + amount < 0:
                raise TransactionFailedError(
                    f"{owner} holds {held} base units of {asset}, fewer than {-amount}.",
                    code="insufficient_funds",
                )
            bank.set_balance(owner, mint, held + amount)

    def prepare(self, legs: Sequence[Leg]) -> Sequence[Draft | AgentError]:
        called = [programs_of(leg.step.call) for leg in legs]
        accounts, _ = self._rpc.read(program for programs in called for program in programs)
        known = {address for address, each in accounts.items() if each and each.executable}
        lacking = [[program for program in some if program not in known] for some in called]
        possible = [leg for leg, some in zip(legs, lacking, strict=True) if not some]
        drafts = iter(super().prepare(possible))
        return [_not_on_paper(some[0]) if some else next(drafts) for some in lacking]

    def _mints_of(self, assets: Sequence[Asset], *, refresh: bool = False) -> dict[str, Mint]:
        if self._real_mints:
            # The simulated mint has no extensions, so the multiplier is always the real mint's.
            addresses = {asset.address for asset in assets} - self._declared_addresses
            for address, real in self._real_mints.find(addresses, refresh=refresh).items():
                if address in self._mirrored_addresses:
                    self._mints.remember(Mint(real.token, real.program))
                else:
                    self._issue(Mint(real.token, real.program))
                    self._mirrored_addresses.add(address)
        return super()._mints_of(assets, refresh=refresh)

    def _mint_to_hold(self, asset: Asset) -> Mint | None:
        if asset == SOL.asset:
            return None
        if not (self._real_mints or self._mints.find([asset.address])):
            self._issue(Mint(spl_token(asset.address, "", DEFAULT_DECIMALS)))
        return self._mints_of([asset])[asset.address]

    def _issue(self, mint: Mint) -> None:
        """Make a mint, unless it is there. Balances depend on it, so it never changes."""
        address = mint.token.asset.address
        with self._node.opened(writes=True) as bank:
            if (account := bank.get(address)) is None:
                bank.add_mint(mint)
        state = account and account.as_mint()
        wanted = mint.token.decimals, mint.program
        if account and (state and state.decimals, account.program) != wanted:
            raise ConfigurationError(
                f"{address} is already something else in this session's paper chain. Correct the "
                "token's address, decimals or program, or start a session with --new."
            )
        self._mints.remember(mint)


def _declared_mints(services: Services) -> list[Mint]:
    if not (table := services.paper(NETWORK)):
        return []
    try:
        return [
            Mint(
                spl_token(
                    parse_address(each.address),
                    printable(each.symbol),
                    each.decimals,
                    printable(each.name),
                ),
                TOKEN if each.program == "Token" else TOKEN_2022,
            )
            for each in _Table.model_validate(table).tokens
        ]
    except ValueError as error:
        raise ConfigurationError(f"paper.toml: {explain(error, NETWORK)}") from None
    except InvalidRequestError as error:
        raise ConfigurationError(f"paper.toml, [[solana.tokens]]: {error.message}") from None


def _not_on_paper(program: str) -> AgentError:
    return RefusedError(
        f"It calls the program {program}, which paper does not have. Paper has the network's "
        "own programs, Token, Token-2022, associated accounts and Memo. Use agent.swidge for "
        "swaps on paper, or run it with --mode live.",
        code="program_not_on_paper",
    )
