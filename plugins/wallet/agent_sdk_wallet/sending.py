"""`agent.sign_and_send` and `agent.transfer`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from pydantic import model_validator

from agent_sdk_core import (
    AgentError,
    Ask,
    Asset,
    BaseUnitsOrMax,
    Exact,
    IdempotencyKey,
    InvalidRequestError,
    Moment,
    Request,
    Response,
    Services,
    Timeout,
    action_with,
    list_action,
    to_base_units,
)
from agent_sdk_wallet.send_kind import SendResult, SendState


class SendRequest(Request):
    """`request` is the transaction, in the terms of the network's family."""

    network: str
    request: dict[str, Any]
    message: str | None = None
    expiresAt: Moment | None = None


class TransferRequest(Request):
    """Give `amount`, in base units or "max" for all that is available, or `amountFormatted`."""

    network: str
    to: str
    token: str | None = None
    amount: BaseUnitsOrMax | None = None
    amountFormatted: Exact | None = None
    message: str | None = None
    expiresAt: Moment | None = None
    idempotencyKey: IdempotencyKey | None = None

    @model_validator(mode="after")
    def _has_one_amount(self) -> Self:
        if (self.amount is None) == (self.amountFormatted is None):
            raise ValueError(
                "needs exactly one of amount (base units) and amountFormatted (whole tokens)"
            )
        return self


class SendResponse(Response[SendResult]):
    """Repeats the data's main fields. A failure has those that are known, such as the hash."""

    tx_hash: str | None = None
    transaction_url: str | None = None
    internal_transaction_id: str | None = None
    status: str | None = None

    @model_validator(mode="after")
    def _repeat_fields(self) -> Self:
        if data := self.data:
            self.tx_hash, self.transaction_url = data.tx_hash, data.transaction_url
            self.internal_transaction_id, self.status = data.internal_transaction_id, data.status
        elif details := self.error_details:
            self.tx_hash = details.get("tx_hash")
            self.internal_transaction_id = details.get("operation_id")
        return self


class Sending:
    """Sends on any network whose family is installed."""

    def __init__(self, services: Services) -> None:
        self._services = services

    @action_with(SendResponse)
    def sign_and_send(
        self,
        request: SendRequest,
        wait: bool = True,
        timeout: Timeout = 120,
        *,
        idempotency_key: IdempotencyKey | None = None,
    ) -> SendResult:
        """Sign and send a transaction. Success means mined and not reverted, if you `wait`."""
        chain = self._services.chain(request.network)
        state = SendState(network=chain.network, call=chain.parse_call(request.request))
        ask = Ask(state, idempotency_key, request.message, request.expiresAt)
        result: SendResult = self._services.operations.run("send", ask, wait=wait, timeout=timeout)
        return result

    @list_action(SendResponse)
    def transfer(
        self,
        request: list[TransferRequest],
        wait: bool = True,
        timeout: Timeout = 120,
        *,
        idempotency_key: IdempotencyKey | None = None,
    ) -> list[SendResult | AgentError]:
        """Pay a native or other token. A list is checked whole before any row is sent."""
        asks = []
        max_assets: set[Asset] = set()
        for number, row in enumerate(request):
            try:
                key = _key(row, number, idempotency_key)
                state = self._state(row)
                if state.is_max:
                    _register_max_asset(max_assets, state.asset)
                asks.append(Ask(state, key, row.message, row.expiresAt))
            except AgentError as error:
                raise _in_row(error, number) if len(request) > 1 else error from None
        if not asks:
            return []
        with _progress_bar(len(asks)) as progress:
            answers = self._services.operations.run_all(
                "send", asks, wait=wait, timeout=timeout, whole=True, progress=progress
            )
        return _naming_the_bad_row(answers)

    @list_action(Response)
    def validate_transfer(self, request: list[TransferRequest]) -> list[AgentError | None]:
        """Check each request's network, recipient, token and amount, and send nothing.

        Balances, limits and idempotency keys are checked only by `transfer`.
        """
        errors: list[AgentError | None] = []
        for row in request:
            try:
                self._state(row)
                errors.append(None)
            except InvalidRequestError as error:
                errors.append(error)
        return errors

    def _state(self, row: TransferRequest) -> SendState:
        chain = self._services.chain(row.network)
        to = self._services.family(chain.network).parse_address(row.to)
        asset = chain.asset(row.token)
        if chain.is_token_address(to, [asset]):
            raise InvalidRequestError(
                f"The recipient {to} is the null address or a token's contract, where funds are "
                "lost. Give a wallet's address, or use sign_and_send if you mean it.",
                code="unsafe_recipient",
            )
        amount, unscaled_amount = row.amount if isinstance(row.amount, int) else 0, None
        if row.amountFormatted is not None:
            token = chain.token(asset)
            amount = token.to_base_units(row.amountFormatted, "amountFormatted")
            unscaled_amount = str(to_base_units(row.amountFormatted, token.decimals))
        return SendState(
            network=chain.network,
            call=chain.transfer_call(to, asset, amount),
            to=to,
            token=asset.address,
            amount=str(amount),
            unscaled_amount=unscaled_amount,
            is_max=row.amount == "max",
        )


def _register_max_asset(max_assets: set[Asset], asset: Asset) -> None:
    if asset in max_assets:
        raise InvalidRequestError(
            f'An earlier row also has amount "max" for {asset}. Give all but one an amount.'
        )
    max_assets.add(asset)


def _key(row: TransferRequest, number: int, of_the_call: str | None) -> str | None:
    if of_the_call is None:
        return row.idempotencyKey
    if row.idempotencyKey not in (None, of_the_call):
        raise InvalidRequestError(
            "It has an idempotencyKey, and the call has another. Give only one of them.",
            code="key_conflict",
        )
    return f"{of_the_call}/{number}" if number else of_the_call


def _in_row(error: AgentError, number: int) -> AgentError:
    """A copy of the error that names the row. One error may answer several rows."""
    named = AgentError(
        f"Row {number + 1} (request[{number}]): {error.message}",
        code=error.code,
        retryable=error.retryable,
        **error.facts | {"row": number + 1},
    )
    named.phrase = error.phrase
    return named


def _naming_the_bad_row(answers: Sequence[Any]) -> list[Any]:
    """Where one row kept the others back, say in every answer which one it was."""
    codes = [each.code if isinstance(each, AgentError) else None for each in answers]
    culprits = [number for number, code in enumerate(codes) if code not in (None, "list_refused")]
    if len(answers) < 2 or not culprits:
        return list(answers)
    named = list(answers)
    for number in culprits:
        named[number] = _in_row(answers[number], number)
    first = named[culprits[0]]
    for number, code in enumerate(codes):
        if code == "list_refused":
            named[number].message = f"No row of the list was sent. {first.message}"
            named[number].facts["row"] = first.facts["row"]
    return named


@contextmanager
def _progress_bar(rows: int) -> Iterator[Callable[[int], None] | None]:
    if rows < 2 or not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    with tqdm(total=rows, desc="Transfers", unit="row", leave=False) as bar:

        def show(done: int) -> None:
            bar.update(done - bar.n)

        yield show
