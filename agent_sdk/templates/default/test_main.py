pytest_plugins = ["agent_sdk.testing"]


def test_it_counts_its_runs(make_sandbox):
    sandbox = make_sandbox(settings={"greeting": "Hi"})
    sandbox.run()
    sandbox.run()
    assert sandbox.agent.memory.get("runs").unwrap().value == "2"
    assert sandbox.logs[-1].startswith("Hi! This is run 2")


def test_it_stops(sandbox):
    sandbox.stop()
    assert "Stopped." in sandbox.logs
