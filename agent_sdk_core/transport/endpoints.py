"""Failover between the URLs of one service."""

from collections.abc import Callable

from agent_sdk_core.errors import ConfigurationError
from agent_sdk_core.redaction import conceal_url
from agent_sdk_core.transport.errors import DeadlineExceededError, RateLimitError, ServiceError


class Endpoints:
    """The URLs of one service, tried in turn, starting with the one that last worked."""

    def __init__(self, setting: str, urls: str) -> None:
        self.setting = f"AGENT_SDK_{setting}"
        self.urls = [url.strip() for url in urls.split(",") if url.strip()]
        for url in self.urls:
            conceal_url(url)
        if not self.urls or not all(
            u.lower().startswith(("http://", "https://")) for u in self.urls
        ):
            raise ConfigurationError(
                f"{self.setting} must hold http:// or https:// URLs, separated by commas."
            )

    def rotate(self) -> None:
        """Start with the next URL from now on, as when this one answers but lags."""
        self.urls = [*self.urls[1:], self.urls[0]]

    def attempt[T](self, call: Callable[[str], T]) -> T:
        """Return `call(url)` from the first endpoint that gives no `ServiceError`."""
        failures: list[ServiceError | ConfigurationError] = []
        for index, url in enumerate(urls := self.urls):
            try:
                result = call(url)
            except DeadlineExceededError as failure:
                self.urls = [*urls[index + 1 :], *urls[: index + 1]]
                raise DeadlineExceededError(self._format_failures([*failures, failure])) from None
            except (ServiceError, ConfigurationError) as failure:
                failures.append(failure)
            else:
                if failures:
                    self.urls = [url, *(other for other in urls if other != url)]
                return result
        if all(isinstance(failure, ConfigurationError) for failure in failures):
            raise failures[0]
        message = self._format_failures(failures)
        if delays := [each.retry_after for each in failures if isinstance(each, RateLimitError)]:
            raise RateLimitError(message, retry_after=min(delays))
        raise ServiceError(message, retryable=any(each.retryable for each in failures))

    def _format_failures(self, failures: list[ServiceError | ConfigurationError]) -> str:
        causes = " ".join(failure.message for failure in failures)
        remedy = "Try again, or check" if any(each.retryable for each in failures) else "Check"
        return f"{causes} {remedy} {self.setting}."
