"""The dashboard, in Chromium."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.evm import new_address, wait_until
from tests.support.host import TOKEN, Host

pytestmark = pytest.mark.server

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-sync"]
FLAGS.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
MARKUP = '"><img src=x id=planted><b id=planted>'


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or pytest.skip("needs Chromium: apt-get install chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def log_in(browser):
    """Returns a page that is logged in. Afterwards, it must have loaded nothing from elsewhere."""
    with browser.new_context() as context:
        page, asked, problems = context.new_page(), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Security Policy" in line.text and problems.append(line))

        def log_in(host):
            page.goto(host.url)
            page.get_by_label("Token").fill(TOKEN)
            page.keyboard.press("Enter")
            expect(page.get_by_role("heading", name="Sessions")).to_be_visible()
            return page

        yield log_in
    assert not problems
    assert all(url.startswith("http://127.0.0.1:") for url in asked)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    return page.locator("html").evaluate("html => html.scrollWidth <= html.clientWidth")


def test_the_references_settings_example_from_publish_to_its_log(host, log_in, shared):
    example = (shared / "reference/settings.txt").read_text(encoding="utf-8")
    found = re.search(
        r"1\. Define in circuit.toml: \n(.*)2\. Access at runtime: (.*)See", example, re.DOTALL
    )
    code = f"from agent_sdk import AgentContext\n{found[2]}"
    host.publish(code, f"runtimeIntervalMinutes = 60\n{found[1]}", name="Example", check=True)
    page = log_in(host)
    page.get_by_role("link", name="Start a session").click()
    page.get_by_role("link", name="Example").click()
    expect(page.get_by_label("risk_level")).to_have_value("medium")
    page.get_by_label("risk_level").select_option("high")
    press(page, "Start session")
    expect(page.get_by_role("log")).to_contain_text("Running aggressive strategy")
    expect(page.get_by_role("log")).to_contain_text("Max slippage: 0.5%")
    page.goto(f"{host.url}/start?agent=Example")
    press(page, "Start session")
    expect(page.get_by_role("alert")).to_contain_text("already runs this agent")


def test_each_type_of_setting_has_its_control_and_its_error(host, log_in):
    manifest = """
        settings.note = {type = "text", default = "hello"}
        settings.eager = {type = "boolean", default = true}
        settings.coins = {type = "multi_select", options = ["a", "b,c", "d"], default = ["a"]}
        settings.count = {type = "integer", required = true}
        settings.ratio = {type = "number", max = 2, default = 1.5}
        settings.share = {type = "percentage", default = "5%"}
        settings.payee = {type = "address"}
        settings.access = {type = "secret"}
    """
    code = "import json\ndef run(agent): agent.log(json.dumps(agent.settings))"
    page, payee = log_in(host), new_address()
    page.goto(f"{host.url}/start?agent={host.publish(code, manifest)}")
    page.get_by_label("eager").uncheck()
    page.get_by_role("checkbox", name="b,c").check()
    wrong = {"ratio": "3", "share": "101", "payee": "0x12", "access": "the-secret-itself"}
    for label, value in wrong.items():
        page.get_by_label(label, exact=True).fill(value)
    press(page, "Start session")
    errors = {"count": "required", "ratio": "at most 2", "share": "0 to 100", "payee": "address"}
    for label, error in (errors | {"access": "never the secret"}).items():
        expect(page.get_by_label(label, exact=True)).to_have_accessible_description(
            re.compile(error)
        )
    assert "the-secret-itself" not in page.content()
    assert fits_a_phone(page)
    right = {"note": "", "count": "3", "ratio": "1.5", "share": "7.5", "payee": payee.lower()}
    for label, value in (right | {"access": ""}).items():
        page.get_by_label(label, exact=True).fill(value)
    press(page, "Start session")
    assert json.loads(page.locator("#log span").inner_text(timeout=60_000)) == {
        "note": "",
        "eager": False,
        "coins": ["a", "b,c"],
        "count": 3,
        "ratio": 1.5,
        "share": 7.5,
        "payee": payee,
    }


def test_a_live_session_from_log_in_to_stop(tmp_path, node, as_base, log_in):
    (key, _), payee, gate = node.wallet(USDC=50 * 10**6), new_address(), tmp_path / "gate"
    code = f"""
        import pathlib, time
        def run(agent):
            while not pathlib.Path({str(gate)!r}).exists():
                time.sleep(0.02)
            agent.log("Paying the rent")
            agent.transfer({{"network": "ethereum:8453", "to": "{payee}", "token": "USDC",
                "amountFormatted": "12.5", "message": "Rent"}}).unwrap()
        def stop(agent): agent.log("Goodbye")
    """
    with Host(tmp_path, AGENT_SDK_RPC_8453=as_base, PAYER=key) as host:
        host.publish(code, "runtimeIntervalMinutes = 60", name="Rent")
        page = log_in(host.serve())
        page.goto(f"{host.url}/start?agent=Rent")
        page.get_by_role("radio", name="Live").check()
        page.get_by_role("radio", name="Manual").check()
        page.get_by_label("Wallet").fill("env:PAYER")
        press(page, "Start with real funds")
        expect(page.get_by_role("alert")).to_contain_text("needs an allocation")
        page.get_by_label("Allocation").fill("ethereum:8453/USDC=20\nethereum:8453/ETH=0.1")
        press(page, "Start with real funds")
        expect(page.get_by_text("Live session · real funds")).to_be_visible()

        expect(page.get_by_role("log")).to_be_empty()
        gate.touch()
        expect(page.get_by_role("log")).to_contain_text("Paying the rent")
        expect(page.locator("#approvals")).to_contain_text(f"12.5 USDC on ethereum:8453 to {payee}")
        assert fits_a_phone(page)
        assert node.balance(payee, "USDC") == 0
        press(page, "Approve")
        link = page.locator("#history a")
        expect(link).to_have_attribute("href", re.compile(r"https://basescan.org/tx/0x\w{64}"))
        assert node.balance(payee, "USDC") == 12_500_000
        expect(page.locator("#positions")).to_contain_text("7.5")

        press(page, "Pause")
        expect(page.locator("#title")).to_contain_text("paused")
        press(page, "Stop")
        press(page, "Stop session")
        expect(page.get_by_role("log")).to_contain_text("Goodbye")
        expect(page.locator("#title")).to_contain_text("ended")
        press(page, "Log out")
        page.goto(host.url)
        expect(page.get_by_label("Token")).to_be_visible()
        assert key[2:] not in host.stdout + host.stderr


def test_markup_from_an_agent_or_a_token_stays_text(host, log_in):
    text, token, symbol = json.dumps(MARKUP), new_address(), "<b id=planted>"
    manifest = f"""
        runtimeIntervalMinutes = 60
        version = "<i/id=planted>"
        tagline = {text}
        description = {text}
        settings.{text} = {{type = "text", default = {text}, description = {text}}}
        settings.one = {{type = "single_select", options = [{text}]}}
        settings.many = {{type = "multi_select", options = [{text}]}}
    """
    paper = f"""
        [[evm.tokens]]
        network = "ethereum:8453"
        address = "{token}"
        symbol = "{symbol}"
        decimals = 6
        [balances."ethereum:8453"]
        "{token}" = 10
        ETH = 1
    """
    code = f"""
        def run(agent):
            agent.log({text})
            for key in "ab":
                agent.transfer({{"network": "ethereum:8453", "to": "{new_address()}",
                    "token": "{token}", "amount": 5, "message": {text}}},
                    idempotency_key=key).unwrap()
            raise ValueError({text})
    """
    host.publish(code, manifest, name=MARKUP, paper=paper)
    page = log_in(host)

    def shows(part, planted=MARKUP):
        expect(page.locator(part)).to_contain_text(planted)
        assert page.locator("#planted").count() == 0

    page.goto(f"{host.url}/start")
    shows("main")
    page.get_by_role("link", name=MARKUP).click()
    shows("main")
    expect(page.get_by_role("textbox", name=MARKUP)).to_have_value(MARKUP)
    page.get_by_label("one", exact=True).select_option(MARKUP)
    page.get_by_role("checkbox", name=MARKUP).check()
    page.get_by_role("radio", name="Manual").check()
    page.get_by_label("Allocation").fill(MARKUP)
    press(page, "Start session")
    shows("[role=alert]", "planted")
    page.get_by_label("Allocation").fill("")
    press(page, "Start session")
    for part in ("#title", "#log", "#jobs", "#details", "#approvals"):
        shows(part)
    shows("#approvals", symbol)
    page.get_by_role("button", name="Approve").first.click()
    for part in ("#positions", "#history"):
        shows(part, symbol)
    assert fits_a_phone(page)
    number = int(page.url.rpartition("/")[2])
    press(page, "Retry")
    host.wait_for_runs(number, 2)
    page.goto(host.url)
    shows("#sessions")
    assert fits_a_phone(page)
    host.api("POST", f"/sessions/{number}/stop")
    wait_until(lambda: host.status(number) == "ended")
