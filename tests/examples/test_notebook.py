"""The notebook in a real kernel, and how our objects show there."""

import pytest

from tests.support.paths import ROOT

pytestmark = pytest.mark.server

SECRET = """
from agent_sdk_core import conceal

conceal("made-up-secret")
other = AgentContext(settings={"key": "made-up-secret"})
other.memory.set("note", "<script>made-up-secret</script>")
display(other, other.memory.get("note"), other.memory.get("note").data)
"""


def test_the_notebook_runs_and_shows_plain_text_with_no_secret(child_environment, tmp_path):
    # Imported here, since the run on Python 3.15 has no kernel.
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "examples" / "kitchen-sink.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(SECRET))
    environment = child_environment({"IPYTHONDIR": tmp_path, "JUPYTER_RUNTIME_DIR": tmp_path})
    client = nbclient.NotebookClient(notebook, timeout=300, startup_timeout=300)
    client.execute(env=environment, cwd=tmp_path)

    shown = [o.data for cell in notebook.cells for o in cell.get("outputs", []) if "data" in o]
    assert {kind for each in shown for kind in each} == {"text/plain"}
    texts = [each["text/plain"] for each in shown]
    assert texts[0].startswith("PAPER session 1")
    assert any('"amountFormatted": "10000"' in text for text in texts)
    assert any("Did you mean 'amount'?" in text for text in texts)
    assert all("[redacted]" in text and "made-up-secret" not in text for text in texts[-3:])
