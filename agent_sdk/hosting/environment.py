"""The variables that hold no secret, and so may pass to any process that the host starts."""

import os
import re
from collections.abc import Mapping

_PLAIN = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LANGUAGE|LC_\w+|TZ|TZDIR|TMPDIR|TEMP|TMP|SYSTEMROOT|VIRTUAL_ENV"
    r"|PYTHON\w+|(DY)?LD_LIBRARY_PATH|XDG_\w+|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE"
)
_PROXY = re.compile(r"(HTTPS?|ALL|NO)_PROXY", re.IGNORECASE)


def plain_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _PLAIN.fullmatch(name)}


def proxy_variables() -> dict[str, str]:
    """Every job needs these, but they may hold a password."""
    return {name: value for name, value in os.environ.items() if _PROXY.fullmatch(name)}


def shared_variables(config: Mapping[str, str]) -> dict[str, str]:
    """What every job gets beyond the plain variables."""
    names = config.get("JOB_VARIABLES", "").replace(",", " ").split()
    named = {name for name in names if name in os.environ and not name.startswith("AGENT_SDK_")}
    return proxy_variables() | {name: os.environ[name] for name in named}
