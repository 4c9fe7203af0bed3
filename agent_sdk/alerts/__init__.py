"""The alerts plugin. It is imported at every start, so all else waits for AGENT_SDK_NOTIFY_URLS."""

from agent_sdk_core import Event, Services, hookimpl


@hookimpl
def on_event(services: Services, event: Event) -> None:
    if services.config.get("NOTIFY_URLS"):
        from agent_sdk.alerts.watching import watch

        watch(services, event)
