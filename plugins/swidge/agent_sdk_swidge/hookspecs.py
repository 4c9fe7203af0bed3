"""The hook through which every swap engine comes, ours too."""

from collections.abc import Sequence

from agent_sdk_core import Provider, hookspec


@hookspec
def register_swap_engines() -> Sequence[Provider] | None:
    """Add an `Engine`, by the name that a quote's `engines` takes.

    A failure marks the plugin as broken.
    """
