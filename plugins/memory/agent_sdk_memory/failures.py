"""What the bundled backends say when they cannot be used. None of it holds a password."""

from importlib import metadata

from agent_sdk_core import (
    ConfigurationError,
    UnavailableError,
    install_hint,
    missing_libraries,
    redact,
)

# For a connection, and again for each answer.
TIMEOUT_SECONDS = 5


def require_extra(extra: str) -> None:
    if missing := missing_libraries(metadata.distribution("agent-sdk"), [extra]):
        raise ConfigurationError(
            f"AGENT_SDK_MEMORY_URL cannot be used yet. {install_hint([extra], missing)}",
            code="missing_extra",
        )


def bad_url(shape: str) -> ConfigurationError:
    encoding = ", with any of @ / % ? # or a space in the password percent-encoded"
    return ConfigurationError(
        f"AGENT_SDK_MEMORY_URL must look like {shape}{encoding if '@' in shape else ''}.",
        code="bad_url",
    )


def unavailable(store: str, error: Exception) -> UnavailableError:
    cause = redact(str(error)).strip().partition("\n")[0].rstrip(".")
    return UnavailableError(
        f"The memory store {store} cannot be used: {cause}. Check it and AGENT_SDK_MEMORY_URL, "
        "then try again. A write may or may not have happened.",
        code="memory_unavailable",
    )
