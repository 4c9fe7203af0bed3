"""Drives release 0.1.0. It uses that release's names: see generate.py."""

import io
import json
import sys
import time
from contextlib import contextmanager, redirect_stdout
from operator import attrgetter
from unittest import mock

from agent_sdk import AgentContext
from agent_sdk.cli.main import main
from agent_sdk.home import Home
from agent_sdk.testing.faults import Fault, Faults, Saboteur
from agent_sdk_core import Clock
from agent_sdk_core.operations import steering
from agent_sdk_core.operations.commit import Ticket


def install_virtual_time():
    """Make the SDK's delays advance `time.time` instead of blocking."""
    get_real_time, offset = time.time, 0

    def sleep(self, seconds):
        nonlocal offset
        offset += seconds
        time.sleep(min(seconds, 0.01))

    Clock.sleep, time.time = sleep, lambda: get_real_time() + offset


def run_command(*arguments):
    """Run `agent-sdk`, and return its JSON output if `--json` is among the arguments."""
    with (
        mock.patch.object(sys, "argv", ["agent-sdk", *map(str, arguments)]),
        redirect_stdout(output := io.StringIO()),
    ):
        try:
            main()
        except SystemExit as result:
            if result.code:
                raise
    return json.loads(output.getvalue().splitlines()[-1]) if "--json" in arguments else None


class Recorder:
    """Starts named sessions, and records the requests that they make."""

    def __init__(self):
        self.session_ids = {}
        self.requests = []

    def start_session(self, name, *options, agent="treasurer"):
        summary = run_command("start", agent, "--new", "--json", *options)
        self.session_ids[name] = summary["sessionId"]

    def get_record(self, name):
        return Home().records.sessions.get(self.session_ids[name])

    @contextmanager
    def open_job(self, name):
        session = self.get_record(name).session
        with AgentContext(
            session.id, session.addresses.get("ethereum"), mode=session.mode
        ) as agent:
            yield Job(agent, name, self.requests)


class Job:
    def __init__(self, agent, session_name, requests):
        self.agent, self.runtime = agent, agent._runtime
        self._session_name, self._requests = session_name, requests
        self._faults = Faults()
        Saboteur(self._faults, self.runtime)

    def submit(self, key, action, request, expected_status="succeeded", **options):
        """Call `action` with the idempotency `key`, and return the stored operation."""
        argument = request
        if action == "swidge.execute":
            argument = self.agent.swidge.quote(request).unwrap()
        response = attrgetter(action)(self.agent)(argument, idempotency_key=key, **options)
        # A redemption appends its market to the key.
        stored_keys = self.runtime.journal._query(
            "SELECT idempotency_key FROM operations WHERE session_id = ? ORDER BY number DESC",
            self.agent.sessionId,
        )
        matches = [found for (found,) in stored_keys if (found or "").split("/")[0] == key]
        assert matches, (key, response)
        operation = self.runtime.road.find(matches[0])
        assert operation.status == expected_status, (key, operation.status, response)
        self._requests.append(
            {
                "session": self._session_name,
                "key": key,
                "action": action,
                "request": request,
                "operation_id": operation.id,
            }
        )
        return operation

    def lose_next_reply(self, *, is_delivered):
        point = "after_submit" if is_delivered else "before_submit"
        self._faults.waiting.append(Fault("silence", point))

    def request_action(self, key, action):
        """Commit a bump or cancellation, as `operations` does, and stop before the sender acts."""
        steering.want(self.runtime, [Ticket(self.runtime.road.find(key))], action)
