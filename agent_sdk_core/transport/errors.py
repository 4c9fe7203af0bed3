"""The errors of the transport. They are retryable, unless the URL or its key is rejected."""

import math
from typing import Any

from agent_sdk_core.errors import UnavailableError


class ServiceError(UnavailableError):
    """No usable response came. The request may still have been carried out."""

    code = "service_unavailable"


class DeadlineExceededError(ServiceError):
    """The caller's `timeout` expired, so no retry or other endpoint can help this call."""


class RateLimitError(ServiceError):
    """A rate limit delays the request for longer than the caller may wait."""

    code = "rate_limited"

    def __init__(self, message: str, *, retry_after: float, **facts: Any) -> None:
        super().__init__(message, retry_after=max(math.ceil(retry_after), 1), **facts)
        self.retry_after = retry_after
