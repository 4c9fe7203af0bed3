"""The host's side of the fork server: starting a job's process, and watching it to its end."""

import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TextIO

from agent_sdk.hosting.environment import plain_environment
from agent_sdk_core import UnavailableError, printable, redact

OUTPUT_BYTES = 32 * 2**20
OUTPUT_LINES = 200_000
CHUNK_BYTES = 65_536
MAX_LINE_BYTES = 4 * CHUNK_BYTES
START_SECONDS = 120
MODULES_PER_MESSAGE = 40


@dataclass(slots=True)
class Ending:
    """What a process answered or, if it did not, why."""

    answer: dict[str, Any] | None = None
    cause: str = ""


class Processes:
    """Forks from a server that starts on first use, and learns what is worth importing."""

    def __init__(self, disabled_plugins: str) -> None:
        self._disabled_plugins = disabled_plugins
        self._lock = threading.Lock()
        self._server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._to_preload: set[str] = set()
        self._users = 0
        self._used_at = 0.0

    def run(self, request: dict[str, Any], *, seconds: float, label: str) -> Ending:
        """Carry out a request in a new process, whose output is shown after `label`."""
        with self._in_use(), ExitStack() as ours:
            with ExitStack() as theirs:
                pairs = [socket.socketpair() for _ in range(3)]
                for near, far in pairs:
                    ours.enter_context(near)
                    theirs.enter_context(far)
                self._fork([far.fileno() for _, far in pairs])
            watch = _Watch(label, *(near for near, _ in pairs))
            ending = watch.follow(request, seconds)
        with self._lock:
            self._to_preload.update(watch.facts.get("imported", ()))
        return ending

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users, self._used_at = self._users - 1, time.monotonic()

    def _fork(self, descriptors: list[int]) -> None:
        with self._lock:
            if self._server and self._server[0].poll() is not None:
                self._stop()
            self._server = self._server or self._start()
            modules = sorted(self._to_preload)[:MODULES_PER_MESSAGE]
            self._to_preload.difference_update(modules)
            try:
                socket.send_fds(self._server[1], [json.dumps(modules).encode()], descriptors)
            except OSError as error:
                raise UnavailableError(f"No process could be started: {error}.") from None

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        near, far = socket.socketpair(type=socket.SOCK_DGRAM)
        module = ["-P", "-m", "agent_sdk.hosting.fork_server"]
        with far:
            process = subprocess.Popen(
                [sys.executable, *module, str(far.fileno()), self._disabled_plugins],
                env=plain_environment(),
                stdin=subprocess.PIPE,
                pass_fds=[far.fileno()],
                # So that Ctrl-C at the host's terminal reaches no job.
                start_new_session=True,
            )
        return process, near

    def _stop(self) -> None:
        if self._server:
            (process, control), self._server = self._server, None
            process.communicate()
            control.close()

    def rest(self, idle_seconds: float) -> None:
        """End the fork server if it has long been unused, to give its memory back."""
        with self._lock:
            if not self._users and time.monotonic() - self._used_at > idle_seconds:
                self._stop()

    def close(self) -> None:
        """End the fork server, which kills any job that still runs."""
        with self._lock:
            self._stop()


class _Watch:
    """Relays one process's output, and kills it when it passes a limit."""

    def __init__(
        self, label: str, channel: socket.socket, stdout: socket.socket, stderr: socket.socket
    ) -> None:
        self.facts: dict[str, Any] = {}
        self._label = label
        self._channel = channel
        self._streams = {stdout: sys.stdout, stderr: sys.stderr}
        self._unfinished = dict.fromkeys([channel, stdout, stderr], b"")
        self._bytes = self._lines = 0
        self._cause = ""

    def follow(self, request: dict[str, Any], seconds: float) -> Ending:
        deadline, is_asked = time.monotonic() + START_SECONDS, False
        with selectors.DefaultSelector() as selector:
            for each in self._unfinished:
                selector.register(each, selectors.EVENT_READ, each)
            while self._channel in selector.get_map() and "status" not in self.facts:
                for key, _ in selector.select(min(max(deadline - time.monotonic(), 0), 3600)):
                    if not self._read(key.data):
                        selector.unregister(key.data)
                if "pid" in self.facts and not is_asked:
                    deadline, is_asked = time.monotonic() + seconds, True
                    with suppress(OSError):
                        self._channel.sendall(json.dumps(request).encode() + b"\n")
                if time.monotonic() >= deadline:
                    if self._cause or not is_asked:
                        break
                    self._kill(f"It ran past its time-out of {seconds:g} s (timeoutMinutes).")
                    deadline = time.monotonic() + START_SECONDS
        if not is_asked:
            raise UnavailableError("The process that starts jobs did not answer.")
        # If the fork server died instead of the job, nobody else would end what the job started.
        self._kill("")
        self._drain()
        return Ending(self.facts.get("answer"), self._cause or self._exit_cause())

    def _read(self, source: socket.socket) -> bool:
        """Returns whether more may come."""
        try:
            chunk = source.recv(CHUNK_BYTES, socket.MSG_DONTWAIT)
        except OSError:
            chunk = b""
        *lines, rest = (self._unfinished[source] + chunk).split(b"\n")
        if rest and source in self._streams and not chunk:
            lines, rest = [*lines, rest], b""
        elif source in self._streams and len(rest) > MAX_LINE_BYTES:
            # Redact before the split, and keep a tail, which may end in the start of a secret.
            rest = redact(rest.decode(errors="surrogateescape")).encode(errors="surrogateescape")
            lines, rest = [*lines, rest[:-CHUNK_BYTES]], rest[-CHUNK_BYTES:]
        self._unfinished[source] = rest
        if source is self._channel:
            for line in filter(None, lines):
                with suppress(ValueError):
                    self.facts |= json.loads(line)
        elif not self._is_flooded:
            self._bytes, self._lines = self._bytes + len(chunk), self._lines + len(lines)
            self._show(lines, self._streams[source])
            if self._is_flooded:
                self._kill(f"It printed or logged over {OUTPUT_LINES:,} lines or 32 MiB.")
        return bool(chunk)

    @property
    def _is_flooded(self) -> bool:
        return self._bytes > OUTPUT_BYTES or self._lines > OUTPUT_LINES

    def _drain(self) -> None:
        for source in self._streams:
            while self._read(source) and not self._is_flooded:
                pass

    def _show(self, lines: list[bytes], stream: TextIO) -> None:
        text = "".join(f"{self._label} {line.decode(errors='replace')}\n" for line in lines)
        with suppress(OSError, ValueError):
            stream.write(printable(redact(text)))
            stream.flush()

    def _kill(self, cause: str) -> None:
        if "status" not in self.facts:
            self._cause = self._cause or cause
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.facts["pid"], signal.SIGKILL)

    def _exit_cause(self) -> str:
        if (status := self.facts.get("status")) is None:
            return "Its process ended before the job did."
        if status < 0:
            return f"Its process was ended by a signal: {signal.strsignal(-status)}."
        return f"Its process exited with status {status} before the job ended."
