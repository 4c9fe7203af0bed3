"""Real PostgreSQL, PgBouncer, Redis and Temporal servers on loopback, and their fixtures."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.paths import ROOT

PASSWORD = "made-up-password-4711"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=120, pause=0.05):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still false after {seconds} s: {condition}"
        time.sleep(pause)
    return value


def find_program(name, places, remedy):
    found = shutil.which(name, path=os.pathsep.join([*map(str, places), os.environ["PATH"]]))
    if not found:
        pytest.skip(f"needs {name}: {remedy}")
    return Path(found)


class Server:
    """Keeps its port and files when it is stopped and started again."""

    stop_signal = signal.SIGTERM
    as_user = {}

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="agent-sdk-test-"))
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        log = self.folder / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                list(map(str, self.command())),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **self.as_user,
            )
        wait_for(lambda: self.process.poll() is not None or self.answers())
        assert self.process.poll() is None, log.read_text(encoding="utf-8")

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()


class Postgres(Server):
    # As after a crash: clients are cut off, and the next start recovers from the log.
    stop_signal = signal.SIGQUIT

    def __init__(self, *, fsync=False):
        versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        initdb = find_program("initdb", versions, "apt-get install postgresql")
        super().__init__()
        self._program, self._fsync = initdb.with_name("postgres"), "on" if fsync else "off"
        self.url = f"postgresql://agent:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        (self.folder / "password").write_text(PASSWORD, encoding="utf-8")
        if os.geteuid() == 0:
            # PostgreSQL will not run as root.
            nobody = pwd.getpwnam("nobody")
            self.as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self.folder, self.folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        options = "-D data -U agent --pwfile password -A password -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [initdb, *options.split()],
            cwd=self.folder,
            check=True,
            capture_output=True,
            **self.as_user,
        )

    def command(self):
        return [
            *(self._program, "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", ""),
            *("-c", f"fsync={self._fsync}", "-c", "max_connections=300"),
        ]

    def answers(self):
        import psycopg

        with suppress(psycopg.OperationalError):
            return self.execute("SELECT 1")

    def execute(self, sql, url=None):
        import psycopg

        with psycopg.connect(url or self.url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def new_url(self):
        """An empty schema of its own, which is quicker to make than a database."""
        schema = f"s{secrets.token_hex(4)}"
        self.execute(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}"


class PgBouncer(Server):
    """Pools connections to a new database on `postgres`. `settings` go into its configuration."""

    stop_signal = signal.SIGKILL

    def __init__(self, postgres, **settings):
        self._program = find_program("pgbouncer", ["/usr/sbin"], "apt-get install pgbouncer")
        super().__init__()
        self.as_user, name = postgres.as_user, f"d{secrets.token_hex(4)}"
        postgres.execute(f"CREATE DATABASE {name}")
        self.direct_url = postgres.url.removesuffix("postgres") + name
        self.url = self.direct_url.replace(f":{postgres.port}/", f":{self.port}/")
        settings |= {"listen_addr": "127.0.0.1", "listen_port": self.port, "unix_socket_dir": ""}
        lines = [
            "[databases]",
            f"{name} = host=127.0.0.1 port={postgres.port} user=agent password={PASSWORD}",
            "[pgbouncer]",
            "auth_type = any",
            *(f"{key} = {value}" for key, value in settings.items()),
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines), encoding="utf-8")
        self.folder.chmod(0o755)

    def command(self):
        return [self._program, "pgbouncer.ini"]

    def answers(self):
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port)):
            return True


class Redis(Server):
    stop_signal = signal.SIGKILL

    def __init__(self, *, durable=False):
        self._program = find_program("redis-server", [], "apt-get install redis-server")
        super().__init__()
        self._options = ["--appendonly", "yes", "--appendfsync", "always"] if durable else []
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"

    def command(self):
        where = ["--bind", "127.0.0.1", "--port", self.port, "--requirepass", PASSWORD]
        return [self._program, *where, "--save", "", *self._options]

    def answers(self):
        import redis

        with suppress(redis.RedisError), redis.Redis.from_url(self.url, retry=None) as client:
            return client.ping()


class Temporal(Server):
    stop_signal = signal.SIGKILL

    def __init__(self):
        remedy = "micromamba create -y -p .venv-temporal -c conda-forge temporalio-cli"
        self.program = find_program("temporal", [ROOT / ".venv-temporal/bin"], remedy)
        super().__init__()
        self.address = f"127.0.0.1:{self.port}"

    def command(self):
        return [
            *(self.program, "server", "start-dev", "--headless", "--db-filename", "temporal.db"),
            *("--ip", "127.0.0.1", "--port", self.port, "--log-level", "error"),
            *("--sqlite-pragma", "journal_mode=wal", "--sqlite-pragma", "synchronous=off"),
        ]

    def answers(self):
        return self.cli("schedule", "list").returncode == 0

    def cli(self, *arguments):
        return subprocess.run(
            [self.program, *arguments, "--address", self.address],
            capture_output=True,
            encoding="utf-8",
            env=os.environ | {"HOME": str(self.folder)},
        )


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    with Redis() as server:
        yield server


@pytest.fixture
def on_postgres(postgres, home_folder, monkeypatch):
    """Keeps the test's records on PostgreSQL, and returns their URL."""
    url = postgres.new_url()
    monkeypatch.setenv("AGENT_SDK_DATABASE_URL", url)
    return url


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.server)])
def each_database(request):
    """Runs the test twice: with its records on SQLite, and on PostgreSQL."""
    if request.param == "postgres":
        request.getfixturevalue("on_postgres")
    return request.param
