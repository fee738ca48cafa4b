"""A class that is passed as it is: from a file, a script or a notebook."""

import runpy
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest
import torch
from nbclient import NotebookClient
from torch import nn

from privtune import search
from privtune.core import InputError
from privtune.search.spec.loading import load_spec

from own_support import configs_of, write_manuals_files
from support import small_dataset
from winner_support import trained_search

SCRIPT = """
from __future__ import annotations
import dataclasses, enum, functools, json
import numpy as np, torch, scipy.special
import torch.nn.functional as F
from torch import nn
from torch.nn import *
from house_parts import twice

UNUSED = open(__file__).close()
WIDTH = 4
SCALES = {"a": (np.float32(0.5), float("inf")), "b": torch.tensor([2.0]), "c": {3, 1}}
LAYERS = {"plain": nn.Identity, "leaky": nn.LeakyReLU(0.2), "gelu": F.gelu}
double, triple = lambda x: twice(x), lambda x: 3 * x

class Kind(enum.Enum):
    SUM = 1

@dataclasses.dataclass
class Sizes:
    hidden: int = WIDTH

@functools.cache
def offset():
    return float(scipy.special.expit(Kind.SUM.value))

class Base(Module):
    def other(self) -> Net:
        return Net

class Net(Base):
    # Comments are kept.
    def __init__(self, inputs, width: int = WIDTH):
        super().__init__()
        self.first = Linear(inputs, width + Sizes().hidden)

    @torch.no_grad()
    def forward(self, x):
        x = LAYERS["gelu"](LAYERS["leaky"](self.first(x))) * SCALES["b"] * SCALES["a"][0]
        return triple(double(x)) + offset()
"""


@pytest.fixture
def script(monkeypatch):
    """Run text as a script, and return the configuration and the class of its `Net`."""
    monkeypatch.syspath_prepend(Path.cwd())
    Path("house_parts.py").write_text("def twice(x):\n    return 2 * x\n")

    def run(text):
        file = Path(f"script_{len(list(Path().glob('script_*')))}.py").absolute()
        file.write_text(f"{text}\n(config,) = configs_of(model=Net)\n")
        names = runpy.run_path(str(file), {"configs_of": configs_of}, "__main__")
        return names["config"], names["Net"]

    yield run
    sys.modules.pop("house_parts", None)


def test_a_scripts_class_brings_what_it_uses_and_nothing_else(script):
    check = "x = torch.randn(5, 3)\ntorch.manual_seed(0)\nNet.pair = x, Net(3)(x)"
    config, net = script(SCRIPT + check)
    code = dict(config.code)
    assert (config.model, list(code)) == ("inline_Net:Net", ["house_parts.py", "inline_Net.py"])
    assert "# Comments are kept." in code["inline_Net.py"]
    assert not any(word in code["inline_Net.py"] for word in ("UNUSED", "json"))

    x, expected = net.pair
    torch.manual_seed(0)
    assert torch.equal(config.net(3)(x), expected)

    assert script(SCRIPT.replace("UNUSED", "\n\nOTHER"))[0].code == config.code
    assert script(SCRIPT.replace("[2.0]", "[3.0]"))[0].code != config.code


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("SCALES['a'] = object()", "uses SCALES, which holds a object.* put the class in a file"),
        ("SCALES['a'] = np.zeros(10**5)", "the limit for a constant is 10,000"),
        ("WIDTH = 8", "its default for width is 4, but its source now gives 8"),
        ("Net.depth = 2", "its attribute depth is 2"),
        ("class Base(Module): ...", "an earlier Base than the present one"),
        ("exec('class Net(Base):\\n def forward(self, x): ...')", "has not kept the source of Net"),
        ("Net = Net(3)", "Write the class without brackets, as Net"),
        ("Net = functools.partial(Net, width=3)", "Write a subclass of torch.nn.Module"),
        ("Net = Sizes", "no subclass of torch.nn.Module"),
        ("Net = '__main__:Net'", 'give the class itself: "model": Net'),
    ],
)
def test_a_class_that_cannot_travel_gets_what_to_do(script, more, message):
    with pytest.raises(InputError, match=message):
        script(SCRIPT + more)


def test_a_class_of_a_file_is_the_same_model_as_its_name(monkeypatch):
    write_manuals_files()
    by_name = configs_of(model=["my_models:Gated", "mlp"])
    Path("library").mkdir()
    Path("my_models.py").rename("library/my_models.py")
    monkeypatch.syspath_prepend(Path("library").absolute())
    monkeypatch.delitem(sys.modules, "my_models", raising=False)
    from my_models import Gated

    assert configs_of(model=[Gated, "mlp"]) == by_name
    overridden = load_spec({"space": {}}, overrides={"model": Gated})
    assert list(overridden.space.families) == ["my_models:Gated"]


def test_classes_of_a_function_bring_its_variables_and_need_two_names():
    def make(width):
        class Local(nn.Linear):
            def __init__(self, inputs):
                super().__init__(inputs, width)

        return Local

    assert configs_of(model=make(2))[0].net(3).out_features == 2
    with pytest.raises(InputError, match="two classes are called Local"):
        configs_of(model=[make(1), make(2)])


def test_a_second_class_is_added_to_the_folder_of_the_first():
    class First(nn.Linear):
        def __init__(self, inputs):
            super().__init__(inputs, 2)

    class Second(First):
        def forward(self, x):
            return super().forward(x.tanh())

    def spec(*models):
        return {"seeds": 1, "space": {"model": models, "max_epochs": 1}}

    def is_second(run):
        return run.config.model == "inline_Second:Second"

    trained_search(spec(First), small_dataset())
    summary = trained_search(spec(First, Second), small_dataset(), is_trained=is_second)
    assert set(summary["model"]) == {"inline_First:First", "inline_Second:Second"}
    assert load_spec("out/spec.yaml").space.code == load_spec(spec(First, Second)).space.code


IMPORTS = """
import numpy as np
from torch import nn
from torch_geometric.nn import MessagePassing, global_add_pool
from privtune import search
from privtune.core import InputError
SCALE = 2
"""
CLASS = """
%pwd
class Spread(MessagePassing):
    def forward(self, x, edge_index):
        return x + self.propagate(edge_index, x=x)
    def message(self, x_j):
        return x_j / SCALE

class Net(nn.Module):
    def __init__(self, inputs, hidden=(4,)):
        super().__init__()
        self.body = nn.Linear(inputs, sum(hidden))
        self.spread = Spread()
        self.head = nn.Linear(sum(hidden), 1)

    def forward(self, x, edge_index, batch):
        return self.head(global_add_pool(self.spread(self.body(x).relu(), edge_index), batch))
"""
SEARCH = """
space = {"model": Net, "hidden": [(4, 2), np.array([8])], "max_epochs": np.int64(2)}
def run():
    return search.run({"space": space}, data="demo", out="out", seeds=np.arange(1), workers=1)
result = run()
assert result.runs["status"].tolist() == ["finished"] * 2, result.tracebacks
search.predict("out", "demo").to_csv("expected.csv")
"""
AGAIN = """
assert space["model"] is not Net
space["model"] = Net
assert run().trained == 0
SCALE = 3
try:
    run()
except InputError as error:
    assert "inline_Net.py" in str(error)
else:
    raise AssertionError("changed code was accepted")
"""


@pytest.mark.system
@pytest.mark.usefixtures("no_tracking")
def test_a_notebooks_class_is_searched_and_resumed_and_opens_elsewhere():
    cells = [nbformat.v4.new_code_cell(cell) for cell in (IMPORTS, CLASS, SEARCH, CLASS, AGAIN)]
    NotebookClient(nbformat.v4.new_notebook(cells=cells), timeout=300).execute()

    assert set(pd.read_csv("out/summary.csv")["hidden"]) == {"[4, 2]", "[8]"}
    assert search.run("out/spec.yaml", data="demo", out="out").trained == 0
    search.export("out", to="exported")
    expected = pd.read_csv("expected.csv").probability
    assert search.predict("exported", "demo").probability.tolist() == pytest.approx(expected)
