"""The HTTP API, and who may use it."""

import re
import socket
import time
from urllib.parse import urlsplit

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from agent_sdk.home import Home
from agent_sdk.server import api, pages, start_form
from agent_sdk.server.access import Access, host_token
from agent_sdk_core import ConfigurationError
from tests.support.evm import new_address, wait_until
from tests.support.host import TOKEN

pytestmark = pytest.mark.server

NOBODY = {"Authorization": None}


def every_route(host):
    described = host.api("GET", "/openapi.json")["paths"]
    routes = {(method.upper(), path) for path, methods in described.items() for method in methods}
    for router in (api.router, pages.router, start_form.router):
        routes |= {(method, route.path) for route in router.routes for method in route.methods}
    return routes | {("GET", "/api/openapi.json"), ("GET", "/docs"), ("GET", "/nothing")}


def test_every_route_needs_the_token_but_the_log_in_page_and_health(host):
    routes, open_routes = every_route(host), set()
    assert len(routes) > 25
    wrong = [NOBODY, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": "Bearer "}]
    for method, path in routes:
        for headers in wrong:
            reply = host.request(method, re.sub(r"{\w+}", "1", path), headers=headers)
            assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
            if "unauthorized" not in reply.text:
                open_routes.add((method, path, reply.status_code))
    assert open_routes == {("GET", "/health", 200), ("GET", "/login", 200), ("POST", "/login", 401)}
    assert host.request("GET", "/health", headers=NOBODY).text == "ok"
    assert host.request("GET", "/static/style.css", headers=NOBODY).ok
    assert host.request("GET", "/static/%2e%2e/app.py", headers=NOBODY).status_code in (401, 404)
    as_browser = NOBODY | {"Accept": "text/html"}
    assert host.request("GET", "/", headers=as_browser).headers["Location"] == "/login"


def test_a_cookie_works_only_from_our_own_pages(host):
    path = f"{host.url}/sessions/{host.start('def run(agent): pass')}/pause"
    with requests.Session() as browser:
        reply = browser.post(f"{host.url}/login", {"token": f" {TOKEN}\n"}, allow_redirects=False)
        cookie = reply.headers["Set-Cookie"]
        assert TOKEN not in cookie
        assert {"httponly", "samesite=strict"} <= set(cookie.lower().split("; "))
        for headers in [
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "same-site"},
            {"Sec-Fetch-Site": "cross-site", "Origin": host.url},
        ]:
            assert browser.post(path, headers=headers).status_code == 403
        assert browser.post(path, headers={"Origin": host.url}).ok
        [(name, value)] = browser.cookies.items()
    for forged in ["9" + value, value[:-1], "", "²." + value]:
        assert requests.get(f"{host.url}/api/sessions", cookies={name: forged}).status_code == 401


def test_a_pass_ends_with_time_or_with_its_token(monkeypatch):
    class Asking:
        headers = {}
        cookies = {"agent_sdk_1": Access("old", "127.0.0.1", 1, []).new_pass()}

    assert Access("old", "127.0.0.1", 1, []).admits(Asking)
    assert not Access("new", "127.0.0.1", 1, []).admits(Asking)
    later = time.time() + 8 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert not Access("old", "127.0.0.1", 1, []).admits(Asking)


def test_foreign_host_headers_are_refused(host):
    for name, status in [("localhost:1", 200), ("[::1]", 200), ("other.test", 400), ("[", 400)]:
        assert host.request("GET", "/health", headers={"Host": name}).status_code == status
    access = Access(TOKEN, "127.0.0.1", 1, ["https://Agents.test/"])
    assert access.is_our_host("agents.TEST:443")
    assert not access.is_our_host("localhost.other.test")
    assert not access.is_our_host("other.test@localhost")


def test_a_token_is_made_once_and_kept_private(home_folder):
    home = Home()
    assert host_token(home) == host_token(home)
    token, place = host_token(home)
    assert len(token) > 40
    assert (home_folder / "token").stat().st_mode & 0o077 == 0
    assert place == str(home_folder / "token")
    with pytest.raises(ConfigurationError, match="at least 16"):
        Access("short", "0.0.0.0", 1, [])


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 422),
        (b"\xff\xfe", 422),
        (b"[" * 200_000, 400),
        (b'{"agent": 5}', 422),
        (b'{"agent": "a\\u0000"}', 422),
        (b'{"agent": "a\\ud800"}', 422),
        (b'{"agent": "a", "mod": "live"}', 422),
        (b'{"agent": "nobody"}', 404),
        (iter([b"{}"]), 411),
    ],
    ids=lambda value: str(value)[:30] if isinstance(value, bytes | int) else "chunked",
)
def test_a_malformed_request_gets_a_4xx(host, body, status):
    headers = {"Content-Type": "application/json"}
    reply = host.request("POST", "/api/sessions", data=body, headers=headers)
    assert reply.status_code == status, reply.text
    assert set(reply.json()) == {"error", "code"}


@pytest.mark.parametrize(
    "path",
    [
        "/api/sessions/x",
        f"/api/sessions/{10**30}",
        "/api/sessions?limit=0",
        f"/api/sessions?offset={10**30}",
        "/start?agent=%00",
        "/?page=0",
    ],
)
def test_a_bad_address_gets_a_4xx(host, path):
    assert host.request("GET", path).status_code in (404, 422)


def test_an_oversized_request_is_refused_before_it_is_read(host):
    with socket.create_connection(("127.0.0.1", urlsplit(host.url).port), timeout=60) as client:
        client.sendall(
            b"POST /login HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999999\r\n\r\n"
        )
        assert client.recv(100).startswith(b"HTTP/1.1 413")


def test_a_session_from_start_to_stop(host):
    code = f"""
        def run(agent):
            agent.transfer({{"network": "ethereum:8453", "to": "{new_address()}", "token": "USDC",
                "amountFormatted": agent.settings["usd"]}}).unwrap()
        def stop(agent): agent.log("unwound")
    """
    paper = '[balances."ethereum:8453"]\nUSDC = 100\nETH = 1'
    name = host.publish(code, '[settings.usd]\ntype = "integer"\nmin = 1', paper=paper)
    assert name in [version["agent"] for version in host.api("GET", "/versions")]
    refused = host.api("POST", "/sessions", {"agent": name, "settings": {"usd": 0}}, status=400)
    assert refused["setting"] == "usd"
    body = {"agent": name, "settings": {"usd": 30}, "execution_mode": "manual"}
    number = host.api("POST", "/sessions", body)["sessionId"]
    assert host.api("POST", "/sessions", body)["sessionId"] == number
    here = f"/sessions/{number}"

    host.wait_for_runs(number)
    assert host.api("GET", "/sessions?limit=1")[0]["health"] == "waiting"
    before = wait_until(lambda: host.api("GET", f"{here}/portfolio")["valueUsd"])
    [held] = host.api("GET", f"{here}/approvals")
    host.api("POST", f"{here}/approvals/{held['id']}/reject")
    host.api("POST", f"{here}/approvals/{held['id']}/approve", status=409)
    assert host.api("PATCH", here, {"settings": {"usd": 40}})["settings"] == {"usd": 40}
    host.api("POST", f"{here}/jobs", status=202)
    [held] = wait_until(lambda: host.api("GET", f"{here}/approvals"))
    assert held["operations"][0]["leaves"][0].startswith("40 USDC")
    host.api("POST", f"{here}/approvals/{held['id']}/approve")
    wait_until(lambda: host.api("GET", f"{here}/portfolio")["history"])
    portfolio = host.api("GET", f"{here}/portfolio")
    usdc = [p for p in portfolio["positions"] if p["symbol"] == "USDC" and "8453" in p["network"]]
    assert [position["amount"] for position in usdc] == ["60"]
    assert portfolio["values"][0]["usd"] == before
    assert 40 <= float(before) - float(portfolio["values"][-1]["usd"]) < 41

    host.api("POST", f"{here}/stop", status=202)
    wait_until(lambda: host.status(number) == "ended")
    assert "unwound" in host.log(number)
    host.api("POST", f"{here}/jobs", status=409)
    assert host.api("GET", f"{here}/jobs")[0]["command"] == "stop"


def test_metrics_count_jobs_and_sessions(host):
    def sample(name, **labels):
        families = text_string_to_metric_families(host.request("GET", "/metrics").text)
        samples = [each for family in families for each in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    sessions = sample("agent_sdk_sessions", mode="paper")
    failed = sample("agent_sdk_jobs_total", status="failed", command="run")
    host.start("def run(agent): 1 / 0")
    wait_until(lambda: sample("agent_sdk_jobs_total", status="failed", command="run") > failed)
    assert sample("agent_sdk_sessions", mode="paper") == sessions + 1
    assert sample("agent_sdk_job_delay_seconds_count") > 0
