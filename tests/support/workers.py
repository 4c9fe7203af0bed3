"""Real `agent-sdk worker` processes, each with a home folder of its own, as on other machines."""

import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.servers import wait_for


class Worker:
    def __init__(self, environment, jobs=4):
        self._folder = tempfile.TemporaryDirectory(prefix="agent-sdk-worker-")
        self._log = Path(self._folder.name, "log")
        self._environment = {**environment, "AGENT_SDK_HOME": f"{self._folder.name}/home"}
        self._jobs, self._frozen = jobs, []
        self.start()

    def start(self):
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "agent_sdk", "worker", "--jobs", str(self._jobs)],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def output(self):
        return self._log.read_text(encoding="utf-8")

    def ready(self):
        wait_for(lambda: "Taking" in self.output or self.process.poll() is not None)
        assert self.process.poll() is None, self.output
        return self

    def freeze(self):
        """Stop it and its jobs, as when a machine is suspended."""
        worker = psutil.Process(self.process.pid)
        self._frozen = [worker, *worker.children(recursive=True)]
        self._signal(signal.SIGSTOP)

    def thaw(self):
        self._signal(signal.SIGCONT)
        self._frozen = []

    def _signal(self, number):
        for process in self._frozen:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.thaw()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        self._folder.cleanup()
