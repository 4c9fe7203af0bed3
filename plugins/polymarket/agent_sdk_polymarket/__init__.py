"""Polymarket for agent-sdk. Its public names are imported when they are first used."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agent_sdk_polymarket.capability import Polymarket

__all__ = ["Polymarket"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(name)
    return importlib.import_module(f"{__name__}.capability").Polymarket
