"""Refuses, in a forked child, the objects whose connections and locks belong to its parent."""

import os

from agent_sdk_core.errors import RefusedError


class ForkGuard:
    """Belongs to the process that creates it."""

    def __init__(self) -> None:
        self._pid = os.getpid()

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._pid

    def ensure_not_forked(self) -> None:
        if os.getpid() != self._pid:
            raise RefusedError(
                f"Process {os.getpid()} was forked from process {self._pid}, and cannot share its "
                "connections or its lease. Nothing was done. Use threads or a list request, or "
                "return the worker's result and make the call in the parent.",
                code="forked_process",
            )
