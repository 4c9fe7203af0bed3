"""`agent.memory` against each store's bare client."""

import os
import sqlite3
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from itertools import count
from pathlib import Path

import psycopg
import redis

from agent_sdk import AgentContext
from benchmarks.harness import OURS, Report, job, race, run
from tests.support.servers import Postgres, Redis

CALLS = 200
ROUNDS = 9
VALUE = "v" * 100
MANY = 100_000
UPSERT = "INSERT INTO bare VALUES ({0}, {0}) ON CONFLICT (k) DO UPDATE SET v = excluded.v"


def per_call(call: Callable[[], object]) -> Callable[[], float]:
    def timed() -> float:
        started = time.perf_counter()
        for _ in range(CALLS):
            assert call()
        return (time.perf_counter() - started) / CALLS

    return timed


def changing(write: Callable[[str], object]) -> Callable[[], float]:
    """A new value each time: SQLite skips the disk for one that has not changed."""
    numbers = count()
    return per_call(lambda: write(f"{VALUE}{next(numbers)}") is not False)


def our_calls(agent: AgentContext) -> dict[str, Callable[[], float]]:
    agent.memory.set("key", VALUE).unwrap()
    assert agent.memory.get("key").unwrap().value == VALUE
    return {
        "get": per_call(lambda: agent.memory.get("key")),
        "set": changing(lambda value: agent.memory.set("key", value).unwrap()),
    }


def default_store(report: Report, keys: int) -> None:
    path = Path(os.environ["AGENT_SDK_HOME"], f"bare-{keys}.db")
    with job() as agent, closing(sqlite3.connect(path, autocommit=True)) as bare:
        bare.executescript(
            "PRAGMA journal_mode = wal; PRAGMA synchronous = full; "
            "CREATE TABLE bare (k TEXT PRIMARY KEY, v TEXT); BEGIN"
        )
        names = [f"key {number}" for number in range(keys - 1)]
        bare.executemany(UPSERT.format("?"), [(name, VALUE) for name in names])
        bare.execute("COMMIT")
        ours = our_calls(agent)
        with agent._runtime.services("memory").state.transaction():
            for name in names:
                agent.memory.set(name, VALUE).unwrap()
        assert agent.memory.list().unwrap().count == keys
        upsert = changing(lambda value: bare.execute(UPSERT.format("?"), ("key", value)))
        times = race(ours | {"bare": upsert}, ROUNDS)
    get = statistics.median(times["get"]) * 1000
    extra = statistics.median(a - b for a, b in zip(times["set"], times["bare"], strict=True))
    report.figure(f"Memory `get`, {keys:,} keys", get, "ms", at_most=0.15)
    work = f"Durable memory `set`, {keys:,} keys, beyond a bare `sqlite3` upsert"
    report.figure(work, extra * 1000, "ms", at_most=0.2)


def against_bare(
    report: Report,
    store: str,
    url: str,
    bare: dict[str, Callable[[], float]],
    crowd: Callable[[], object],
) -> None:
    with job(MEMORY_URL=url) as agent:
        for name, ours in our_calls(agent).items():
            times = race({OURS: ours, "the bare client": bare[name]}, ROUNDS)
            report.within(f"Memory `{name}` on {store}", times, of="the bare client", percent=50)

        def listing() -> float:
            """Relative to a `get` beside it, since the two measurements are seconds apart."""
            times = race({"list": per_call(agent.memory.list), "get": bare["get"]}, ROUNDS)
            return statistics.median(a / b for a, b in zip(*times.values(), strict=True))

        alone = listing()
        crowd()
        work = f"Memory `list` on {store}, with {MANY:,} keys of other sessions against none"
        report.figure(work, listing() / alone, "times", at_most=1.25)
        assert agent.memory.list().unwrap().keys == ["key"]


def on_redis(report: Report) -> None:
    with Redis() as server, redis.Redis.from_url(server.url) as client:
        client.set("key", VALUE)
        bare = {
            "get": per_call(lambda: client.get("key")),
            "set": changing(lambda value: client.set("key", value)),
        }
        fill = "for n = 1, ARGV[1] do redis.call('HSET', 'agent-sdk:memory:' .. n, 'key', '') end"
        against_bare(report, "Redis", server.url, bare, lambda: client.eval(fill, 0, MANY))


def on_postgres(report: Report) -> None:
    with Postgres(fsync=True) as server, psycopg.connect(server.url, autocommit=True) as client:
        client.execute("CREATE TABLE bare (k TEXT PRIMARY KEY, v TEXT)")
        client.execute(upsert := UPSERT.format("%s"), ["key", VALUE])
        select = "SELECT v FROM bare WHERE k = %s"
        bare = {
            "get": per_call(lambda: client.execute(select, ["key"]).fetchone()),
            "set": changing(lambda value: client.execute(upsert, ["key", value])),
        }
        fill = (
            f"INSERT INTO agent_sdk_memory SELECT n, 'key', '', 0 FROM generate_series(1, {MANY}) n"
        )
        against_bare(report, "PostgreSQL", server.url, bare, lambda: client.execute(fill))


def main(report: Report) -> None:
    default_store(report, 10)
    default_store(report, MANY)
    on_redis(report)
    on_postgres(report)


if __name__ == "__main__":
    run(main)
