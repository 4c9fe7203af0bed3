"""A data directory remembers which database holds each wallet's live journal."""

import pytest

pytestmark = pytest.mark.server


@pytest.fixture(params=["postgres", "sqlite"])
def database_url(request, monkeypatch):
    if request.param == "postgres":
        return request.getfixturevalue("on_postgres")
    monkeypatch.setenv("AGENT_SDK_DATABASE_URL", "sqlite:///other.db")
    return "sqlite:///other.db"


def test_run_without_the_database_url_is_refused(payer, database_url, monkeypatch, command):
    # With the wallet history check off, only the data directory's record prevents the payment.
    monkeypatch.setenv("AGENT_SDK_SHARED_WALLETS", payer.address)
    project = payer.write_project(name="rent")
    assert payer.run_project(project, "january") == "paid"
    monkeypatch.delenv("AGENT_SDK_DATABASE_URL")
    assert payer.run_project(project, "january") == "wrong_database"
    assert "PAPER session" in command("run", project, status=None).stderr
    monkeypatch.setenv("AGENT_SDK_DATABASE_URL", database_url)
    assert payer.run_project(project, "january") == "replayed"


def test_refused_run_without_the_database_url_leaves_the_database_usable(
    payer, switch_store, tmp_path, monkeypatch
):
    database_url = f"sqlite:///{tmp_path}/other.db"
    monkeypatch.setenv("AGENT_SDK_DATABASE_URL", database_url)
    project = payer.write_project(name="rent")
    assert payer.run_project(project, "january") == "paid"
    # This data directory has no record of the database, as after an upgrade.
    switch_store()
    monkeypatch.delenv("AGENT_SDK_DATABASE_URL")
    assert payer.run_project(project, "january") == "journal_behind"
    monkeypatch.setenv("AGENT_SDK_DATABASE_URL", database_url)
    assert payer.run_project(project, "february") == "paid"
    monkeypatch.delenv("AGENT_SDK_DATABASE_URL")
    assert payer.run_project(project, "february") == "wrong_database"


def test_same_database_is_recognized_under_another_url(payer, on_postgres, monkeypatch):
    project = payer.write_project()
    assert payer.run_project(project, "january") == "paid"
    monkeypatch.setenv("AGENT_SDK_DATABASE_URL", on_postgres.replace("127.0.0.1", "localhost"))
    assert payer.run_project(project, "january") == "replayed"


def test_adopt_replaces_a_lost_database(payer, database_url, monkeypatch):
    project = payer.write_project()
    assert payer.run_project(project, "january") == "paid"
    monkeypatch.setenv("AGENT_SDK_DATABASE_URL", "sqlite:///new.db")
    assert payer.run_project(project, "february") == "wrong_database"
    assert payer.adopt().json["previousDatabase"]
    assert payer.run_project(project, "february") == "paid"
    monkeypatch.setenv("AGENT_SDK_DATABASE_URL", database_url)
    assert payer.run_project(project, "february") == "wrong_database"


def test_other_wallet_may_use_another_database(payer, make_agent):
    payer.start_job(config={"DATABASE_URL": "sqlite:///first.db"})
    config = {"DATABASE_URL": "sqlite:///second.db"}
    assert payer.pay(make_agent("live", keys=[payer.node.wallet()[0]], config=config)) == "paid"
