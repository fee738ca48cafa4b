"""The checksums on a model's files."""

import json
import re
import shutil
from pathlib import Path

import pytest

from privtune import search
from privtune.core import InputError

from support import ROOT, small_dataset, stored_model
from winner_support import flip_a_bit

DAMAGES = {
    "a bit": flip_a_bit,
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "deleted": Path.unlink,
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(
    "name", ["weights.safetensors", "preprocessing.safetensors", "seen.safetensors", "model.json"]
)
def test_damage_is_refused_by_the_files_name(three_rows, name, damage):
    DAMAGES[damage](Path("out/model", name))
    with pytest.raises(InputError, match=re.escape(name)):
        search.predict("out/model", three_rows)
    with pytest.raises(InputError, match=re.escape(name)):
        search.export("out/model", to="shipped")
    assert not Path("shipped").exists()


@pytest.mark.parametrize("edit", [{"cut": 3.0}, {"format_version": 1}, {"files": {}}])
def test_a_changed_value_is_refused_and_another_layout_is_not(three_rows, edit):
    file = Path("out/model/model.json")
    content = json.loads(file.read_text())
    file.write_text(json.dumps(content, indent=4, sort_keys=True), newline="\r\n")
    assert len(search.predict("out", three_rows)) == 561

    file.write_text(json.dumps(content | edit))
    with pytest.raises(InputError, match=r"out/model/model\.json: damaged or edited"):
        search.predict("out", three_rows)


def test_changed_code_is_refused_before_it_runs():
    source = "from torch import nn\nclass Net(nn.Linear):\n"
    source += "    def __init__(self, inputs):\n        super().__init__(inputs, 2)\n"
    Path("own.py").write_text(source)
    data = small_dataset()
    stored_model({"model": "own:Net", "max_epochs": 1}, data, "out")
    search.export("out", to="shipped")
    Path("own.py").unlink()
    assert search.predict("shipped", data).equals(search.predict("out", data))

    Path("shipped/code/own.py").write_text(source + "open('ran', 'w')\n")
    with pytest.raises(InputError, match=r"shipped/code/own\.py: damaged or edited"):
        search.predict("shipped", data)
    assert not Path("ran").exists()


def test_format_1_is_evaluated_and_exported_with_checksums():
    shutil.copytree(ROOT / "tests/stored/v1", ".", dirs_exist_ok=True)
    stored = json.loads(Path("search/model/model.json").read_text())["metrics"]
    assert search.evaluate("search", "dataset").measures["f1"].value == stored["test_f1"]
    assert search.compare("search", "search@3", data="dataset").first == pytest.approx(
        0.73, abs=0.01
    )

    shutil.copytree("search/model", "alone")
    exported = search.export("alone", to="shipped", recall=0.5, data="dataset")
    assert exported.metrics["val_recall"] > 0.5
    assert json.loads(Path("shipped/model.json").read_text())["format_version"] == 3

    DAMAGES["cut short"](Path("alone/weights.safetensors"))
    with pytest.raises(InputError, match=r"alone/weights\.safetensors: missing or damaged"):
        search.predict("alone", "dataset")
