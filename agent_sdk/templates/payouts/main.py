"""Pays each row of a CSV file once, however the file is sorted, saved or extended."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import batched
from pathlib import Path

from payout_file import KEY_PREFIX, Payout, PayoutFileError, RowError, read_payouts
from payout_history import find_repeated_payouts, get_family

from agent_sdk import Agent, AgentContext, Response

OUTCOMES = ("paid now", "paid before", "waiting for approval", "rejected", "not confirmed")
MAX_LINE_NUMBERS_PER_MESSAGE = 200


class Suggestions:
    """The payouts that earlier runs left waiting for approval."""

    def __init__(self, agent: AgentContext) -> None:
        self._agent = agent
        self.by_key = {
            operation.idempotencyKey: operation
            for operation in agent.operations().unwrap()
            if operation.status == "suggested"
            and (operation.idempotencyKey or "").startswith(KEY_PREFIX)
        }

    def withdraw(self, keys: Iterable[str]) -> int:
        ids = [self.by_key.pop(key).id for key in set(keys) & self.by_key.keys()]
        withdrawn_count = self._agent.clear_suggested_transactions(ids).unwrap() if ids else 0
        if withdrawn_count:
            self._agent.log(f"{withdrawn_count} withdrawn from approval")
        return withdrawn_count

    def retain(self, payouts: Iterable[Payout]) -> None:
        """Withdraw all but the suggestions of `payouts`, on the same chain family."""
        retained_keys = {
            payout.key
            for payout in payouts
            if (suggestion := self.by_key.get(payout.key))
            and get_family(suggestion.network) == get_family(payout.network)
        }
        self.withdraw(self.by_key.keys() - retained_keys)


def build_request(payout: Payout) -> dict:
    return {
        "network": payout.network,
        "token": payout.token,
        "to": payout.address,
        "amountFormatted": payout.amount,
        "message": f"{payout.id} {payout.note}".strip(),
        "idempotencyKey": payout.key,
    }


def load_payouts(agent: AgentContext, path: Path, suggestions: Suggestions) -> list[Payout]:
    """Return the file's payouts, or log every invalid row and raise `PayoutFileError`."""
    settings = agent.settings
    rows, errors = read_payouts(path, settings["decimal_mark"])
    if agent.mode == "live" and any(row.id.startswith("sample-") for row in rows):
        raise PayoutFileError(f"{path.name} still has sample rows. Remove them.")
    payouts = [
        replace(
            row, network=row.network or settings["network"], token=row.token or settings["token"]
        )
        for row in rows
    ]
    suggestions.retain(payouts)
    responses = agent.validate_transfer([build_request(payout) for payout in payouts])
    errors += [
        RowError(payout.line, response.error_message)
        for payout, response in zip(payouts, responses, strict=True)
        if not response.success
    ]
    errors += find_repeated_payouts(agent, payouts)
    if errors:
        log_errors(agent, path, errors)
        invalid_count = len({error.line for error in errors})
        raise PayoutFileError(f"{path.name} has {invalid_count} invalid row(s). Nothing was sent.")
    return payouts


def send_payouts(
    agent: AgentContext, payouts: list[Payout], suggestions: Suggestions
) -> dict[Payout, Response]:
    # A list is checked whole, its total too, before any row is sent.
    requests = [build_request(payout) for payout in payouts]
    responses = dict(zip(payouts, agent.transfer(requests), strict=True))
    # A corrected row conflicts with the suggestion of its earlier version.
    corrected_keys = [p.key for p in payouts if get_error_code(responses[p]) == "key_conflict"]
    if suggestions.withdraw(corrected_keys):
        responses = dict(zip(payouts, agent.transfer(requests), strict=True))
    return responses


def get_error_code(response: Response) -> str | None:
    return None if response.success else response.error_details["code"]


def get_outcome(response: Response) -> str:
    if not response.success:
        return "rejected" if get_error_code(response) == "rejected" else "not confirmed"
    if response.data.suggested:
        return "waiting for approval"
    return "paid before" if response.data.replayed else "paid now"


def log_errors(agent: AgentContext, path: Path, errors: list[RowError]) -> None:
    """Log each distinct message once, with the lines that have it."""
    lines_by_message = defaultdict(list)
    for line, message in sorted(errors):
        lines_by_message[message].append(str(line))
    for message, lines in lines_by_message.items():
        for batch in batched(lines, MAX_LINE_NUMBERS_PER_MESSAGE, strict=False):
            label = "line" if len(batch) == 1 else "lines"
            agent.log(f"{path.name}, {label} {', '.join(batch)}: {message}", error=True)


def report_responses(agent: AgentContext, path: Path, responses: dict[Payout, Response]) -> None:
    counts = Counter(map(get_outcome, responses.values()))
    agent.log(", ".join(f"{counts[each]} {each}" for each in OUTCOMES if counts[each]) or "No rows")
    if counts["not confirmed"]:
        errors = [
            RowError(payout.line, response.error_message)
            for payout, response in responses.items()
            # With `list_refused`, the row itself is valid, and another row has the cause.
            if get_error_code(response) not in (None, "rejected", "list_refused")
        ]
        log_errors(agent, path, errors)
        raise RuntimeError("Not every row is paid. Running again is safe: no id pays twice.")


def run(agent: AgentContext) -> None:
    path = Path(__file__).parent / Path(agent.settings["file"]).expanduser()
    suggestions, responses = Suggestions(agent), {}
    try:
        responses = send_payouts(agent, load_payouts(agent, path, suggestions), suggestions)
    finally:
        # A suggestion stays approvable only if this run requested the same payment again.
        suggestions.retain(payout for payout, response in responses.items() if response.success)
    report_responses(agent, path, responses)


agent = Agent(run=run)
handler = agent.get_handler()

if __name__ == "__main__":
    agent.run()
