"""The envelope that every action returns."""

from typing import Any, Self, cast

from agent_sdk_core.awaitables import CompletedCoroutine
from agent_sdk_core.errors import AgentError, restore_error
from agent_sdk_core.models import Shown
from agent_sdk_core.redaction import redact, redact_values


class Status(CompletedCoroutine, Shown):
    """Whether a call worked and, if not, why. It is true when it succeeded."""

    success: bool
    error: str | None = None
    error_message: str | None = None
    error_details: dict[str, Any] | None = None

    def __bool__(self) -> bool:
        return self.success

    @classmethod
    def failed(cls, error: AgentError) -> Self:
        details = {**redact_values(error.facts), "code": error.code, "retryable": error.retryable}
        return cls(
            success=False,
            error=error.phrase,
            error_message=redact(f"{error.phrase}: {error.message}"),
            error_details=details,
        )


class Response[T](Status):
    """A `Status` with the call's data, which is None on failure."""

    data: T | None = None

    def unwrap(self) -> T:
        """Return the data, or raise the failure as an `AgentError`."""
        if self.success:
            return cast("T", self.data)
        message = (self.error_message or "").removeprefix(f"{self.error}: ")
        raise restore_error(self.error or AgentError.phrase, message, self.error_details or {})
