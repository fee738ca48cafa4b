"""The example files of docs/architecture.md."""

import re
import sys
import types

import pytest
import torch

from privtune.models import registry
from privtune.models.config import Run
from privtune.models.fast_forms import Stacking
from privtune.models.inputs.examples import Examples
from privtune.models.training.trainer import train

from support import ROOT, small_dataset
from training_support import assert_same_bits

EXAMPLES = Examples.of(small_dataset())
PAGE = (ROOT / "docs/architecture.md").read_text()


@pytest.fixture
def family(monkeypatch):
    """Import each block that starts with a file's name, as if it were that file."""
    monkeypatch.setitem(registry.FAMILIES._own, "wide-deep", None)  # so that it is removed again
    for path, code in re.findall(r"^```python\n# (\S+)\.py\n(.*?)^```", PAGE, re.S | re.M):
        module = types.ModuleType("privtune." + path.replace("/", "."))
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(code, vars(module))
    return registry.FAMILIES["wide-deep"]


def test_the_example_family_learns(family):
    (result,) = train([Run(family(lr=0.01, max_epochs=15), 1)], EXAMPLES)
    assert result.test.balanced_accuracy > 0.75


@pytest.mark.parametrize("keys", [{}, {"activation": "silu", "optimizer": "sgd", "width": 5}])
def test_the_example_fast_form_trains_as_the_plain_module_does(family, keys):
    net = sys.modules["privtune.models.backends.stacked.wide_deep"].StackedWideDeep

    class Packed(family):
        def fast_forms(self, examples):
            return Stacking(net, key=self.width, floats=1)

    runs = [Run(Packed(max_epochs=4, **keys), seed) for seed in (1, 2)]
    for result in train(runs, EXAMPLES, dtype=torch.float64):
        (plain,) = train(
            [Run(family(max_epochs=4, **keys), result.run.seed)], EXAMPLES, dtype=torch.float64
        )
        torch.testing.assert_close(result.weights, plain.weights, rtol=0, atol=1e-9)
    assert_same_bits(train(runs, EXAMPLES)[1], *train(runs[1:], EXAMPLES))
