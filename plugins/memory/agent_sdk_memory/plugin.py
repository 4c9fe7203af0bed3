"""The entry point. It is imported at every start, so it imports nothing heavy."""

import pkgutil

from agent_sdk_core import Capability, Command, Provider, Services, hookimpl


@hookimpl
def register_capabilities() -> list[Capability]:
    return [Capability("memory", "agent_sdk_memory.memory:Memory")]


def _needing(extra: str, factory: str, *schemes: str) -> list[Provider]:
    def open_backend(services: Services) -> object:
        from agent_sdk_memory.failures import require_extra

        require_extra(extra)
        return pkgutil.resolve_name(f"agent_sdk_memory.{factory}")(services)

    return [Provider(scheme, open_backend) for scheme in schemes]


@hookimpl
def register_memory_backends() -> list[Provider]:
    return [
        Provider("memory", "agent_sdk_memory.in_process:open_in_process"),
        Provider("sqlite", "agent_sdk_memory.sqlite_backend:SqliteMemory"),
        *_needing("redis", "redis_backend:RedisMemory", "redis", "rediss"),
        *_needing("postgres", "postgres_backend:PostgresMemory", "postgresql", "postgres"),
    ]


@hookimpl
def register_commands() -> list[Command]:
    summary = "List, get, set, delete or copy memory."
    return [Command("memory", "agent_sdk_memory.commands:memory", summary)]
