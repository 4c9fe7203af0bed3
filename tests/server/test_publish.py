import base64
import json
import random
import time

import pytest
from mnemonic import Mnemonic
from solders.keypair import Keypair

from agent_sdk.home import Home
from agent_sdk.hosting import publishing
from agent_sdk.hosting.key_scan import find_key
from agent_sdk.hosting.snapshot import take_snapshot
from agent_sdk.project import Project

BYTES = random.Random(1).randbytes(32)
HEX, SOLANA = BYTES.hex(), Keypair.from_seed(BYTES)
PHRASE = Mnemonic("english").to_mnemonic(BYTES[:16])
NAMED = 'name = "Saver"\nruntimeIntervalMinutes = 5\n'


@pytest.fixture
def quick(monkeypatch):
    """Leaves out the import check, which starts a process."""
    monkeypatch.setattr(publishing, "_ensure_it_imports", lambda *_: None)


def write(folder, **files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def test_a_dry_run_lists_files_and_leaves_out_secrets_and_environments(command, make_project):
    manifest = NAMED + 'filesToExclude = ["notes/"]\nfilesToInclude = [".config/a.toml"]\n'
    manifest += '[settings.api]\ntype = "secret"\ndefault = "file:api.txt"'
    folder = make_project("import lib.tools\ndef run(agent): pass", manifest)
    left_out = [".env", ".env.local", "prod.ENV", "me.pem", "api.txt", "big.csv"]
    write(folder, **dict.fromkeys(left_out, f"KEY=0x{HEX}"), **{".gitignore": "*.csv"})
    others = ["lib/tools.py", "env/pyvenv.cfg", "notes/a.md", ".config/a.toml", ".git/HEAD"]
    write(folder, **dict.fromkeys(others, ""))
    (folder / "innocent.txt").symlink_to(folder / ".env")
    listed = command("publish", folder, "--dry-run", "--json").json
    assert sorted(listed["files"]) == [".config/a.toml", "circuit.toml", "lib/tools.py", "main.py"]
    assert {*left_out, "env/", "notes/", ".git/", "innocent.txt"} <= set(listed["leftOut"])
    assert command("versions", "--json").json == []


@pytest.mark.parametrize(
    "text",
    [
        f'PRIVATE_KEY = "0x{HEX}"',
        f'x = "{HEX.upper()}"',
        f"{HEX}\r\n",
        f'signer = load(\n    "0x{HEX}"\n)',
        f'tx_hash = "0x{HEX[::-1]}"; wallet = "0x{HEX}"',
        f'tx_hash = "0x{HEX[::-1]}"\n\n"0x{HEX}"',
        f'Account(id=1, key="0x{HEX}")',
        f'pk = "0x{1:064x}"',
        f'payer = "{SOLANA}"',
        json.dumps(list(bytes(SOLANA))),
        json.dumps(list(bytes(SOLANA)), indent=2),
        f'words = "{PHRASE}"',
        PHRASE.upper().replace(" ", "\n"),
        f"-----BEGIN EC PRIVATE KEY-----\n{base64.b64encode(BYTES).decode()}",
        '{"crypto": {"kdfparams": {}}}',
        f"network,tx_hash,private_key\nethereum:1,0x{HEX[::-1]},0x{HEX}",
        f"tx_hash;note\n0x{HEX[::-1]};0x{HEX}",
        f"TRANSACTION  WALLET\nnone         0x{HEX}",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_is_found_however_it_is_written(text, encoding):
    assert find_key(text.encode(encoding))


@pytest.mark.parametrize(
    "text",
    [
        f'TRANSFER_TOPIC = "0x{HEX}"',
        f'{{"conditionId": "0x{HEX}"}}',
        f'hashes = [\n  "0x{HEX}",\n  "0x{HEX[::-1]}",\n]',
        f"when,tx_hash\n1,0x{HEX}\n2,0x{HEX}",
        f'Payouts\n"network";"Tx Hash";"note"\n"ethereum:1";"0x{HEX}";"a;b"',
        f"key\tnetwork\tsignature\nrent\tsolana\t{SOLANA}",
        f"requests==2.0 \\\n    --hash=sha256:{HEX}",
        f"See https://basescan.org/tx/0x{HEX}",
        f'signature = "{SOLANA}"',
        f'LIMIT = 0x{"f" * 64}\nword = "0x{0x11 * 256**19:064x}"',
        f'data = "0xa9059cbb{HEX}"',
        f'x = "0x{HEX}"  # Not a key',
        json.dumps(list(range(64))),
    ],
)
def test_hashes_and_constants_are_no_keys(text):
    assert find_key(text.encode()) is None


def test_own_exports_contain_no_key(command, make_agent):
    agent = make_agent()
    for network, recipient in [("ethereum:8453", f"0x{'31' * 20}"), ("solana", SOLANA.pubkey())]:
        request = {"network": network, "to": str(recipient), "token": "USDC", "amount": 10**6}
        agent.transfer(request | {"message": "Rent, January"}, idempotency_key="rent").unwrap()
    for flags in (["--csv"], ["--csv", "--gas"], ["--json"], []):
        export = command("history", *flags).stdout
        assert all(change.transactionHash in export for change in agent.transactions().unwrap())
        assert find_key(export.encode()) is None, export


@pytest.mark.parametrize("piece", ["a", "[1,", f"{HEX} ", "abandon ", "\n", "a," * 4_000 + "!\n"])
def test_scanning_takes_no_longer_than_the_file_needs(piece):
    started = time.process_time()
    find_key((piece * (300_000 // len(piece))).encode())
    assert time.process_time() - started < 5


@pytest.mark.parametrize(
    ("manifest", "files", "code", "said"),
    [
        (NAMED, {"cfg.py": f'\nKEY = "0x{HEX}"'}, "key_in_snapshot", "cfg.py, line 2"),
        (NAMED + 'filesToInclude = [".env"]', {".env": f"K={HEX}"}, "key_in_snapshot", ".env"),
        (NAMED, {"data.bin": "x" * 21 * 2**20}, "snapshot_too_large", "data.bin"),
        ('name = "a"\ncron = "61 * * * *"', {}, "bad_schedule", "Bad minute"),
        ('name = "a"\ncron = "0 0 30 2 *"', {}, "bad_schedule", "day-of-month"),
        ('name = "a"\ncron = "daily"', {}, "bad_schedule", "30 9 * * MON-FRI"),
        (NAMED + 'cron = "* * * * *"', {}, "bad_schedule", "Keep one"),
        ("", {}, "unnamed_agent", "name ="),
        (NAMED, {"main.py": "import no_such_library"}, "import_failed", "no_such_library"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_what_cannot_be_published_is_explained(command, make_project, manifest, files, code, said):
    folder = make_project(manifest=manifest)
    write(folder, **files)
    refused = command("publish", folder, "--json", status=2)
    assert refused.json["code"] == code
    assert said in refused.stderr
    assert HEX not in refused.stderr
    assert command("versions", "--json").json == []


def test_the_store_is_never_part_of_a_snapshot(make_project):
    folder = make_project()
    write(folder, **{"data/records.db": ""})
    assert list(take_snapshot(Project.at(folder), folder / "data").files) == ["main.py"]


@pytest.mark.usefixtures("quick", "each_database")
def test_edits_change_no_session_until_it_is_moved(command, make_project):
    settings = '[settings.a]\ntype = "integer"\n'
    code = "def run(agent): agent.log(f'{} {{agent.settings}}')"
    folder = make_project(code.format("first"), NAMED + settings)
    assert command("publish", folder, "--json").json["version"] == "1"
    assert command("publish", folder, "--json").json["version"] == "1"
    started = command("start", " saver", "--setting", "a=1", "--json")
    assert "no host is running" in started.stderr
    number = started.json["sessionId"]

    changed = 'name = "Saver"\ncron = "@Yearly"\n[settings.b]\ntype = "text"\nrequired = true'
    make_project(code.format("second"), changed)
    assert "first {'a': 1}" in command("run", "--session", number).stdout
    assert command("publish", folder, "--json").json["version"] == "2"
    again = command("start", "Saver", "--json")
    assert (again.json["sessionId"], again.json["version"]) == (number, "1")
    assert "--version latest" in again.stderr
    assert "update --session" in command("start", "Saver@2", status=2).stderr
    assert command("start", "Saver@1", "--new", "--json").json["sessionId"] != number

    move = "update", "--session", number, "--version", "2"
    assert "'b' is required" in command(*move, status=2).stderr
    assert "first" in command("run", "--session", number).stdout
    moved = command(*move, "--setting", "b=x", "--json").json
    assert moved["nextRunAt"].endswith("-01-01T00:00:00.000Z")
    assert "second {'b': 'x'}" in command("run", "--session", number).stdout


@pytest.mark.usefixtures("quick")
def test_a_name_always_means_one_snapshot(command, make_project):
    for number in range(3):
        folder = make_project(f"def run(agent): {number}", NAMED + 'version = "1.0"')
        command("publish", folder)
    assert [v["version"] for v in command("versions", "--json").json] == ["1.0", "1.0+2", "1.0+3"]
    assert "1.0+3" in command("start", "Saver@9", status=2).stderr
    assert "Did you mean 'Saver'" in command("start", "Savr", status=2).stderr


@pytest.mark.usefixtures("quick")
def test_a_version_is_unpacked_again_from_the_records(command, make_project, home_folder):
    command("publish", make_project("def run(agent): agent.log('kept')", NAMED))
    command("start", "Saver")
    (home_folder / "versions").rename(home_folder / "lost")
    assert "kept" in command("run", "--session", 1).stdout
    assert Home().unpacked(1).file.stat().st_mode & 0o222 == 0
