"""The exchange's clock, against which Polymarket validates request timestamps."""

from collections.abc import Callable

from agent_sdk_core import AgentError, Reply, Services
from agent_sdk_polymarket.api import Service


class ExchangeClock:
    """The host's clock plus an offset, which is measured only after an HTTP 401."""

    def __init__(self, services: Services, clob_service: Service) -> None:
        self._host_clock = services.clock
        self._clob_service = clob_service
        self._offset_seconds = 0.0

    def get_time(self) -> float:
        """Return the estimated Unix time at the exchange."""
        return self._host_clock.now() + self._offset_seconds

    def measure_offset(self) -> bool:
        """Update the offset from `GET /time`, and return whether that request succeeded."""
        try:
            exchange_time = self._clob_service.get("/time", int)
        except AgentError:
            return False
        # The response is truncated to seconds and delayed in transit, so the estimate is never
        # ahead of the exchange, which rejects future timestamps.
        self._offset_seconds = exchange_time - self._host_clock.now()
        return True

    def send_timestamped(self, send_request: Callable[[], Reply]) -> Reply:
        """Call `send_request`. After an HTTP 401, measure the offset and call it once more."""
        response = send_request()
        return send_request() if response.status == 401 and self.measure_offset() else response
