"""The one exception tree. Each error maps to a failed `Response`."""

from collections.abc import Iterable, Mapping
from typing import Any


class AgentError(Exception):
    """A failure with a fixed phrase, a stable code, and a message of cause and remedy.

    Subclass it and set `phrase` and `code` to give a plugin errors of its own.
    Keyword arguments become facts in `error_details`.
    """

    phrase = "Unavailable"
    code = "error"
    retryable = False

    def __init__(
        self, message: str, *, code: str | None = None, retryable: bool | None = None, **facts: Any
    ) -> None:
        super().__init__(message)
        self.message = message
        self.facts = facts
        if code is not None:
            self.code = code
        if retryable is not None:
            self.retryable = retryable

    def __str__(self) -> str:
        return f"{self.phrase}: {self.message}"


class InvalidRequestError(AgentError):
    """The caller's input is wrong. Nothing was done."""

    phrase = "Invalid request"
    code = "invalid_request"


class ConfigurationError(InvalidRequestError):
    """A manifest, setting, flag or plugin is wrong. The command line exits 2."""

    code = "bad_configuration"


class RefusedError(AgentError):
    """A limit, a pause or the session's mode forbids the request."""

    phrase = "Refused"
    code = "refused"


class TransactionFailedError(AgentError):
    """The chain refused the transaction, or it reverted."""

    phrase = "Transaction failed"
    code = "transaction_failed"


class OutcomeUnknownError(AgentError):
    """Signed bytes may have left. Asking again follows them and pays nothing more."""

    phrase = "Outcome unknown"
    code = "outcome_unknown"
    retryable = True


class UnavailableError(AgentError):
    """A store or service cannot be used just now."""

    code = "unavailable"
    retryable = True


def as_agent_error(error: Exception) -> AgentError:
    """Give an unexpected exception a place in the envelope."""
    if isinstance(error, AgentError):
        return error
    return AgentError(f"{type(error).__name__}: {error}", code="internal_error")


def restore_error(
    phrase: str,
    message: str,
    details: Mapping[str, Any],
    error_type: type[AgentError] | None = None,
) -> AgentError:
    """Rebuild an error from its serialized form. `details` has `code`, `retryable` and the facts.

    Without `error_type`, the class is the imported one that declares `phrase` and the code.
    """
    error_type = error_type or _find_error_type(phrase, details)
    # A subclass's constructor may take other arguments.
    error = error_type.__new__(error_type)
    AgentError.__init__(error, message, **details)
    error.phrase = phrase
    return error


def _find_error_type(phrase: str, details: Mapping[str, Any]) -> type[AgentError]:
    # Breadth-first, so that a base class precedes its subclasses.
    error_types = [AgentError]
    for each in error_types:
        # An overridden `__str__` may read attributes that were not serialized.
        error_types += [t for t in each.__subclasses__() if t.__str__ is AgentError.__str__]
    matches = [each for each in error_types if each.phrase == phrase]
    if exact := next((each for each in matches if each.code == details.get("code")), None):
        return exact
    if phrase == UnavailableError.phrase and details.get("retryable"):
        return UnavailableError
    return matches[0] if matches else AgentError


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known name, with a space before it."""
    from difflib import get_close_matches

    nearest = get_close_matches(name[:100], list(known), n=1, cutoff=0)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
