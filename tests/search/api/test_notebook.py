"""Searches in one real Jupyter kernel, which starts a Ray of its own for each."""

import logging
import os
import sys

import nbformat
import pandas as pd
import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec
from nbclient import NotebookClient

from privtune.search.api.notebook import progress_display

CELLS = {
    "frames": """
import numpy as np, pandas as pd
from privtune import features, search

images = pd.Index(np.arange(100, 400), name="image")
labels = pd.DataFrame({"label": images % 3 == 0}, index=images)
entities = pd.DataFrame({"image": images, "entity": np.where(images % 6 == 0, "person", "tree")})
data = features.import_tables(labels, entities=entities, positive=True)
spec = {"seeds": 2, "space": {"depth": [1, 2], "width": [2, 8], "max_epochs": 200}}
""",
    "interrupted": """
print("Before the search.")
search.run(spec, data=data, out="out", workers=1, seeds=40)
""",
    "resumed": 'result = search.run(spec, data=data, out="out", workers=1, seeds=40)\nresult',
    "nothing left": 'print(search.run(spec, data=data, out="out", seeds=40).trained)',
    "own callback": 'search.run(spec, data=data, out="out", seeds=40, on_progress=print);',
    "flood": """
import logging
from privtune.search.api.notebook import progress_display

logging.basicConfig(level=logging.INFO)
with progress_display(None) as show:
    logging.getLogger("privtune").info("A notice.")
    for done in range(5000):
        show(search.Progress(done, 9000, 0.5, 60, "<b>", 0.5, 1, "val_auc", True))
    raise OSError
""",
}


class Client(NotebookClient):
    """Runs the cells, keeps each state of their bars, and interrupts one as its button would."""

    def process_message(self, msg, cell, cell_index):
        text = msg["content"].get("data", {}).get("text/plain", "")
        if msg["content"].get("transient") and " runs" in text:
            states = cell.metadata.setdefault("states", [])
            states.append(text)
        is_training = "Training on" in msg["content"].get("text", "")
        if cell.source == CELLS["interrupted"] and is_training:
            self.km.interrupt_kernel()
        return super().process_message(msg, cell, cell_index)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("notebook")


@pytest.fixture(scope="module")
def cells(folder):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    manager = KernelManager(client_class="jupyter_client.asynchronous.AsyncKernelClient")
    # Whatever kernels are installed, this one must be the Python that runs the tests.
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager._kernel_spec = KernelSpec(argv=command, language="python")

    environment = os.environ | {
        "MLFLOW_TRACKING_URI": "none",
        "IPYTHONDIR": str(folder / "ipython"),
    }
    client = Client(notebook, km=manager, allow_errors=True, timeout=300)
    client.execute(cwd=str(folder), env=environment, cleanup_kc=True)
    nbformat.write(notebook, folder / "searches.ipynb")
    return dict(zip(CELLS, notebook.cells, strict=True))


def outputs(cell, kind):
    return [output for output in cell.outputs if output.output_type == kind]


def printed(cell, stream="stdout"):
    return "".join(output.text for output in outputs(cell, "stream") if output.name == stream)


def bar(cell):
    (shown,) = [out.data for out in outputs(cell, "display_data") if out.data["text/html"]]
    return shown


@pytest.mark.system
def test_an_interrupt_stops_a_search_and_the_bar_says_so(cells):
    cell = cells["interrupted"]
    assert [error.ename for error in outputs(cell, "error")] == ["KeyboardInterrupt"]
    assert "/160 runs, ended early." in bar(cell)["text/plain"]
    assert bar(cell)["text/plain"].endswith("the same call does the rest.")
    assert printed(cell).startswith("Before the search.")
    assert "Missing packages" not in printed(cell, "stderr")


@pytest.mark.system
def test_a_second_search_trains_the_rest_under_one_live_bar(cells, folder):
    cell = cells["resumed"]
    assert not outputs(cell, "error")
    kept = bar(cells["interrupted"])["text/plain"].partition("/")[0]
    assert cell.metadata.states[0].startswith(f"{kept}/160 runs, starting.")
    assert bar(cell)["text/plain"].startswith("160/160 runs, all trained.\nBest so far: ")
    assert '<progress value="1.000"' in bar(cell)["text/html"]
    assert pd.read_parquet(folder / "out/runs.parquet")["status"].tolist() == ["finished"] * 160

    assert printed(cell).count("Training on") == 1
    assert printed(cell, "stderr") == ""
    assert len(cell.outputs) < 8


@pytest.mark.system
def test_the_result_shows_as_its_table_and_figure(cells):
    (result,) = outputs(cells["resumed"], "execute_result")
    assert result.data["text/html"].count("<tr>") == 1 + 4
    assert 'alt="Depth and width.' in result.data["text/html"]
    assert result.data["text/plain"].startswith("<SearchResult ")


@pytest.mark.system
def test_a_complete_search_says_that_it_trained_nothing(cells):
    assert bar(cells["nothing left"])["text/plain"] == "No run was trained."
    assert printed(cells["nothing left"]).splitlines()[-1] == "0"
    assert not cells["own callback"].outputs


@pytest.mark.system
def test_the_bar_drops_updates_but_not_the_last_and_repeats_no_notice(cells):
    cell = cells["flood"]
    assert len(cell.metadata.states) < 100
    assert bar(cell)["text/plain"].splitlines() == [
        "4999/9000 runs on synthetic data, ended early.",
        "Best so far: <b>, val_auc 50.0% over 1 seed.",
        "Stopped by an error.",
    ]
    assert "<b>" not in bar(cell)["text/html"]
    assert (printed(cell) + printed(cell, "stderr")).count("A notice.") == 1


def test_outside_a_kernel_nothing_is_shown_or_imported(monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "IPython", raising=False)
    with progress_display(None) as show:
        logging.getLogger("privtune").info("A notice.")
    assert show is None
    assert "IPython" not in sys.modules
    assert capsys.readouterr().out == ""
