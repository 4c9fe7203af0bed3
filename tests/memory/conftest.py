import pytest

SERVER = pytest.mark.server
STORES = [
    "records",
    "in-process",
    "sqlite",
    *(pytest.param(name, marks=SERVER) for name in ("records on postgres", "postgres", "redis")),
]


@pytest.fixture
def memory_url(request, tmp_path):
    """Returns the AGENT_SDK_MEMORY_URL of a kind of store."""

    def url(kind):
        if kind == "records on postgres":
            request.getfixturevalue("on_postgres")
        if kind == "postgres":
            return request.getfixturevalue("postgres").new_url()
        if kind == "redis":
            return request.getfixturevalue("redis_server").url
        return {"in-process": "memory:", "sqlite": f"sqlite:///{tmp_path}/memory.db"}.get(kind, "")

    return url


@pytest.fixture(params=STORES)
def each_store(request, memory_url, monkeypatch):
    monkeypatch.setenv("AGENT_SDK_MEMORY_URL", memory_url(request.param))
    return request.param
