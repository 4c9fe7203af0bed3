"""Sessions, from start to end. The command line and the HTTP API both call these."""

from agent_sdk.sessions.changing import (
    apply_options,
    changing,
    ensure_open,
    set_paused,
    update_session,
)
from agent_sdk.sessions.identity import find_published_name, follow_rename, link_project
from agent_sdk.sessions.options import SessionOptions, job_settings
from agent_sdk.sessions.policies import (
    end_session,
    ensure_policy_is_enforced,
    release_policy,
    release_stopped,
    starting_lock,
)
from agent_sdk.sessions.starting import (
    ensure_runs,
    listing,
    new_record,
    open_session,
    start_session,
)

__all__ = [
    "SessionOptions",
    "apply_options",
    "changing",
    "end_session",
    "ensure_open",
    "ensure_policy_is_enforced",
    "ensure_runs",
    "find_published_name",
    "follow_rename",
    "job_settings",
    "link_project",
    "listing",
    "new_record",
    "open_session",
    "release_policy",
    "release_stopped",
    "set_paused",
    "start_session",
    "starting_lock",
    "update_session",
]
