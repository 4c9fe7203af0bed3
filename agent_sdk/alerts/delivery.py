"""Hands an alert to Apprise in a process of its own, which nothing waits for."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from agent_sdk.hosting.environment import plain_environment, proxy_variables
from agent_sdk.records.database import require_extra
from agent_sdk_core import iso_time

GIVE_UP_SECONDS = 20
FAILURES_FILE = "alerts.log"


def send(config: Mapping[str, str], title: str, body: str) -> None:
    require_extra("alerts", "AGENT_SDK_NOTIFY_URLS")
    failures = str(Path(config["HOME"], FAILURES_FILE))
    message = {"urls": config["NOTIFY_URLS"], "title": title, "body": body, "failures": failures}
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=plain_environment() | proxy_variables(),
        start_new_session=True,
    )
    assert process.stdin
    with process.stdin:
        process.stdin.write(json.dumps(message).encode())
    threading.Thread(target=process.wait, daemon=True).start()


def _deliver(urls: str, title: str, body: str, failures: str) -> None:
    import apprise

    channels = apprise.Apprise()
    # Channels are named by their service alone: their URLs hold secrets.
    problems = [] if channels.add(urls) else ["a URL in AGENT_SDK_NOTIFY_URLS is not Apprise's"]
    # Saying that the body is text makes Apprise escape it for channels that take markup.
    result = channels.notify(
        body, title, apprise.NotifyType.WARNING, apprise.NotifyFormat.TEXT, timeout=GIVE_UP_SECONDS
    )
    problems += [f"{each.name} did not take it" for each in result if not each]
    if problems:
        with Path(failures).open("a", encoding="utf-8") as file:
            print(f"{iso_time(time.time())} {title}: {'; '.join(problems)}.", file=file)


if __name__ == "__main__":
    _deliver(**json.load(sys.stdin))
    # A thread that still waits on a dead channel must not keep this process.
    os._exit(0)
