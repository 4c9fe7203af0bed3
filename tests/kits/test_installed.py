"""The tutorial's venue and the plugin template, installed from wheels outside the checkout."""

import json
import shutil
import signal
import subprocess
import threading

import pytest

from agent_sdk_evm.calldata import encode, selector
from tests.support.evm import Anvil, wait_until
from tests.support.installs import Install, build_wheel, check
from tests.support.paths import ROOT
from tests.support.proxy import Hangup, Proxy

pytestmark = pytest.mark.server

EXAMPLE = ROOT / "examples" / "vault"
BASE = "ethereum:8453"
SAVER = """
import json, os

def run(agent):
    request = {"network": "ethereum:8453", "vault": os.environ["VAULT"], "amountFormatted": 100}
    answer = agent.platforms.vault.deposit(request)
    print(json.dumps([answer.error, answer.data and answer.data.replayed]))
"""


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    ours, vault = build_wheel(ROOT, folder / "sdk"), build_wheel(EXAMPLE, folder / "vault")
    return Install(folder / "env").add(f"agent-sdk[evm] @ {ours.as_uri()}", vault, "pytest")


def run_tests(install, folder):
    return check(
        install.python, "-m", "pytest", "-q", "-W", "error::pytest.PytestWarning", cwd=folder
    )


def test_the_vault_passes_the_contract_suite(install, tmp_path):
    shutil.copytree(EXAMPLE / "tests", tmp_path / "tests")
    assert "24 passed" in run_tests(install, tmp_path)


def test_the_vaults_agent_saves_once_a_day_on_paper(install, tmp_path):
    shutil.copy(EXAMPLE / "main.py", tmp_path)
    assert "succeeded, for 100000000" in install.agent_sdk("run", tmp_path)
    assert "Not paid again" in install.agent_sdk("run", tmp_path)
    history = install.agent_sdk("history", cwd=tmp_path)
    assert (history.count("USDC"), history.count("SHARE")) == (1, 1)


def test_the_plugin_template_passes_its_tests_and_installs(install, tmp_path):
    folder = tmp_path / "Tip Jar"
    install.agent_sdk("init", folder, "--template", "plugin")
    assert "11 passed" in run_tests(install, folder)
    install.add(build_wheel(folder, tmp_path / "dist"))
    (tmp_path / "main.py").write_text("def run(agent): agent.log(agent.platforms.tip_jar.pay({}))")
    assert "network" in install.agent_sdk("run", tmp_path)


class Saver:
    """A live session on anvil with 150 USDC allocated, which deposits 100 in each run."""

    def __init__(self, install, node, proxy, folder, environment):
        self.node, self.proxy = node, proxy
        key, self.address = node.wallet(USDC=1_000 * 10**6)
        code = (EXAMPLE / "agent_sdk_vault" / "vault.hex").read_text("ascii").strip()
        creation = code + node.spec.addresses["USDC"][2:].zfill(64)
        self.vault = node.place(node.rpc("eth_call", {"data": creation}, "latest"))
        (folder / "main.py").write_text(SAVER, encoding="utf-8")
        variables = {"KEY": key, "VAULT": self.vault, "AGENT_SDK_RPC_8453": proxy.url}
        self._environment = environment(variables)
        self._command = [install.folder / "bin" / "agent-sdk", "run", folder, "--mode", "live"]
        self._command += ["--wallet", "env:KEY"]
        self._command += ["--allocate", f"{BASE}/USDC=150", "--allocate", f"{BASE}/ETH=0.1"]

    def start(self):
        return subprocess.Popen(
            self._command, env=self._environment, stdout=subprocess.PIPE, encoding="utf-8"
        )

    def run(self):
        """The deposit's error, and whether it was replayed."""
        with self.start() as process:
            output, _ = process.communicate(timeout=300)
        return json.loads(next(line for line in output.splitlines() if line.startswith("[")))

    @property
    def saved(self):
        """What the vault holds, and the wallet's shares."""
        return self.node.balance(self.vault, "USDC"), self.node.balance(self.address, self.vault)


@pytest.fixture
def saver(install, tmp_path, child_environment):
    with Anvil(chain_id=8453) as node, Proxy(node.url) as proxy:
        yield Saver(install, node, proxy, tmp_path, child_environment)


def test_an_allocation_stops_the_vault_on_anvil(saver):
    assert saver.run() == [None, False]
    sent = saver.node.count(saver.address)
    assert saver.run() == ["Refused", None]
    assert saver.saved == (10**8, 10**8)
    assert saver.node.count(saver.address) == sent


@pytest.mark.parametrize("delivered", [False, True], ids=["recorded", "broadcast"])
@pytest.mark.parametrize("step", ["approve(address,uint256)", "deposit(uint256,address)"])
def test_the_vault_pays_once_after_a_kill_on_anvil(saver, step, delivered):
    started = threading.Event()

    def kill(request):
        if encode(selector(step))[2:].encode() not in request.body:
            return
        if delivered:
            request.forward()
        started.wait()
        process.kill()
        raise Hangup

    saver.proxy.inject(kill, on="eth_sendRawTransaction", times=None)
    with saver.start() as process:
        started.set()
        assert process.wait(300) == -signal.SIGKILL
    saver.proxy.heal()
    landed = step.startswith("deposit") + delivered
    wait_until(lambda: saver.node.count(saver.address) == landed)
    assert saver.run() == [None, True]
    assert saver.saved == (10**8, 10**8)
    assert saver.node.count(saver.address) == 2
