"""The process that jobs are forked from, so that none pays for imports.

It starts with no secret in its environment, and holds no connection, thread or agent's code.
For each job the host sends it three descriptors: a socket, stdout and stderr. It writes the
child's id to that socket, and later its exit status; what else passes there it never reads.
"""

import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from agent_sdk.hosting.job_process import perform, tell, warm_up
from agent_sdk_core import Plugins, redact

MESSAGE_BYTES = 65_536


def kill_group(pid: int) -> None:
    """Kill a job, and whatever it started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


class ForkServer:
    def __init__(self, control: socket.socket, plugins: Plugins) -> None:
        self._control = control
        self._plugins = plugins
        self._children: dict[int, socket.socket] = {}
        self._woken, self._wake = socket.socketpair()

    def serve(self) -> None:
        """Fork until the host goes, which closes our standard input. Its jobs go with it."""
        self._wake.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wake.fileno(), warn_on_full_buffer=False)
        try:
            while True:
                ready, _, _ = select.select([sys.stdin, self._woken, self._control], [], [])
                if sys.stdin in ready:
                    return
                if self._woken in ready:
                    self._woken.recv(MESSAGE_BYTES)
                    self._reap()
                if self._control in ready:
                    message, descriptors, _, _ = socket.recv_fds(self._control, MESSAGE_BYTES, 3)
                    self._preload(json.loads(message))
                    self._fork(*descriptors)
        finally:
            for pid in self._children:
                kill_group(pid)

    def _preload(self, modules: list[str]) -> None:
        """Import the plugins' modules that earlier jobs needed."""
        for name in modules:
            with suppress(Exception):
                importlib.import_module(name)
        if modules:
            gc.freeze()

    def _fork(self, channel_descriptor: int, stdout: int, stderr: int) -> None:
        channel = socket.socket(fileno=channel_descriptor)
        if (pid := os.fork()) == 0:
            self._become_job(channel, stdout, stderr)
        os.close(stdout)
        os.close(stderr)
        with suppress(OSError):
            os.setpgid(pid, pid)
        self._children[pid] = channel
        tell(channel, pid=pid)

    def _become_job(self, channel: socket.socket, stdout: int, stderr: int) -> NoReturn:
        status = 1
        try:
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for other in (self._control, self._woken, self._wake, *self._children.values()):
                other.close()
            for standard, given in enumerate([os.open(os.devnull, os.O_RDONLY), stdout, stderr]):
                os.dup2(given, standard)
                os.close(given)
            channel.set_inheritable(False)
            perform(channel, self._plugins)
            status = 0
        except BaseException:
            print(redact(traceback.format_exc()), file=sys.stderr, flush=True)
        finally:
            os._exit(status)

    def _reap(self) -> None:
        while self._children:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            kill_group(pid)
            if channel := self._children.pop(pid, None):
                with channel:
                    tell(channel, status=os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    server = ForkServer(socket.socket(fileno=int(sys.argv[1])), warm_up(sys.argv[2]))
    # The collector would otherwise touch every page, and so copy it, in each child.
    gc.freeze()
    server.serve()
