"""Users' own modules for the tests."""

import re
import textwrap
import uuid
from pathlib import Path

from privtune.search.spec.loading import load_spec

from support import ROOT


def write_manuals_files():
    """Write the files that docs/own-models.md shows, and return each one's text by its name."""
    manual = (ROOT / "docs/own-models.md").read_text()
    files = {name: text for text, name in re.findall(r"```\w+\n(# ([\w.]+).*?)```", manual, re.S)}
    for name, text in files.items():
        Path(name).write_text(text)
    return files


def own_module(arguments="", forward="x", body="return super().forward(x)"):
    """Write a linear module that keeps its constructor's arguments. Return its name in a spec."""
    module = f"own_{uuid.uuid4().hex}"
    Path(f"{module}.py").write_text(
        "import functools, torch\n"
        "from collections.abc import Callable, Sequence\n"
        "from typing import List, Literal, Optional\n"
        "from torch import Tensor, nn\n"
        "from torch.nn import functional as F\n"
        "class Net(nn.Linear):\n"
        f"    def __init__(self, inputs, {arguments}):\n"
        "        super().__init__(inputs, 2)\n"
        "        self.given = locals()\n"
        f"    def forward(self, {forward}):\n" + textwrap.indent(body, 8 * " ") + "\n"
    )
    return f"{module}:Net"


def spec_of(text):
    Path("spec.yaml").write_text(text)
    return load_spec("spec.yaml")


def configs_of(**space):
    return list(load_spec({"space": space}).space.configs.values())


def built(config, examples):
    return config.build(config.features().fit(examples))
