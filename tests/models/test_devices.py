"""Every family's training step as a GPU would take it, on a machine without one.

The stand-in for CUDA is torch's `meta` device, whose tensors have a shape and no values. Fake
tensors on `cuda` itself cannot serve, because autograd then asks the NVIDIA driver for its streams.

No kernel runs, so these tests say nothing of the numbers. They show a tensor that is left on the
CPU, and a read back to the host, which would make the host wait for the GPU in every step.
"""

import dataclasses
import sys
import typing
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from privtune.models.backends.stacked import layers
from privtune.models.backends.stacked.pack import StackedPack
from privtune.models.catalog import families, family_of
from privtune.models.config import DirectConfig, Run
from privtune.models.families.mlp import MLP
from privtune.models.inputs import tables
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import prepare
from privtune.models.training.module_pack import ModulePack, module_margins
from privtune.models.training.pack import initial_module

from sources_support import examples_with_every_source
from support import small_dataset

pytestmark = pytest.mark.system

aten = torch.ops.aten
GPU = torch.device("meta")
LIKE = torch.empty(0, device=GPU)
UPLOADS = (aten.copy_.default, aten._to_copy.default)
NUMBERS = {
    "batch_size": [8],
    "width": [8],
    "output_width": [2],
    "classifier_width": [2],
    "image_size": [33],
    "steps": [1],
    "depth": [1, 2],
    "dropout": [0.0, 0.5],
    "weight_decay": [0.0, 0.1, 0.1, 0.1, 0.0],
    "momentum": [0.9, 0.5],
    "label_smoothing": [0.0, 0.1],
}
"""The values to try for the keys that take numbers. They keep the models small."""


class DeviceError(AssertionError):
    pass


class OnTheGpu(TorchDispatchMode):
    """Refuses an operator that reads from the GPU, or that mixes its tensors with the CPU's."""

    def __init__(self):
        super().__init__()
        self.operators = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        inputs = [x for x in tree_leaves([args, kwargs]) if isinstance(x, torch.Tensor)]
        if any(x.is_meta for x in inputs):
            self.operators += 1
            if reads_back(operator, args, kwargs or {}):
                raise DeviceError(f"{operator} reads back to the host")
            # CUDA takes a single number on the CPU as it takes a Python number.
            if operator not in UPLOADS and any(x.is_cpu and x.ndim for x in inputs):
                raise DeviceError(f"{operator} gets a tensor that was left on the CPU")
        return operator(*args, **(kwargs or {}))


def reads_back(operator, args, kwargs):
    if operator is aten.copy_.default:
        return args[0].is_cpu
    if operator is aten._to_copy.default:
        return kwargs.get("device") == torch.device("cpu")
    if operator is aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    # The host needs the values to know the result, as of `item`, or its shape, as of `nonzero`.
    return not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}.isdisjoint(
        operator.tags
    )


@pytest.fixture(autouse=True)
def _fused_optimizers_on_meta(monkeypatch):
    module = sys.modules[torch.optim.Optimizer.__module__]
    monkeypatch.setattr(module, "_get_fused_kernels_supported_devices", lambda: ["meta"])


class BlackPhotos:
    def missing(self):
        return None

    def pixels(self, image, size, boxes):
        return np.zeros((len(boxes), 3, size, size), np.uint8)


class TinyBackbone:
    width = parameters = floats_per_pixel = 4

    def load(self):
        pooling = nn.AdaptiveAvgPool2d(1)
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), pooling, nn.Flatten())


def examples_with_everything():
    examples = Examples.of(small_dataset(train=14, held_out=6), ["scenes"])
    per_image = examples.vectors["scenes"]
    per_region = np.ones((len(examples.image), 4), np.float32)
    vectors = dict.fromkeys(["scenes", "imagenet", "image"], per_image) | {"regions": per_region}
    backbones = dict.fromkeys(vectors, TinyBackbone())
    return dataclasses.replace(
        examples, box=per_region, vectors=vectors, photos=BlackPhotos(), backbones=backbones
    )


EXAMPLES = examples_with_everything()


def configurations(family, supported=None):
    """Return a few in which each switch, and each word that a key takes, comes up at least once."""
    kinds = typing.get_type_hints(family)
    options = {}
    for key in dataclasses.fields(family):
        kind = kinds[key.name]
        words = typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ()
        values = [False, True] if kind is bool else NUMBERS.get(key.name, words)
        if key.name == "monitor":  # the trainer reads it, and no pack does
            values = []
        if key.name in ("nodes", "edges"):  # sparse layers need real edges, which `meta` lacks
            values = []
        allowed = values if supported is None else supported.get(key.name, ())
        options[key.name] = [value for value in values if value in allowed] or [key.default]

    return [
        family(**{name: values[turn % len(values)] for name, values in options.items()})
        for turn in range(max(map(len, options.values())))
    ]


def plain_pack(config):
    run = Run(config, 1)
    inputs = prepare(config.features(), EXAMPLES)
    return ModulePack(run, initial_module(run, inputs), inputs, LIKE), inputs


def fast_pack(config, examples=EXAMPLES):
    inputs = prepare(config.features(), examples)
    modules = {run: initial_module(run, inputs) for run in (Run(config, 1), Run(config, 2))}
    form = config.stacking(examples).net
    pack = form.make_pack(modules, inputs, GPU, torch.float32)
    assert isinstance(pack, StackedPack), pack.notice
    return pack, inputs


def assert_stays_on_the_gpu(pack, inputs):
    """Take a pack through an epoch, a checkpoint and the end of its other members."""
    with OnTheGpu() as mode:
        results = [pack.train_epoch(1, [0.1] * len(pack.runs)), pack.margins(inputs.val.rows)]
        # A checkpoint is read from its file onto the CPU.
        state = {name: torch.ones(x.shape) for name, x in pack.optimiser(0).items()}
        pack.resume(0, state)
        pack.keep([0])
        results += [pack.train_epoch(2, [0.05]), *pack.optimiser(0).values()]
    assert mode.operators > 0
    assert {result.device for result in results} == {GPU}


def has_fast_form(name):
    return families()[name]().stacking(EXAMPLES) is not None


@pytest.mark.parametrize("name", families())
def test_the_plain_module_of_each_family(name):
    for config in configurations(families()[name]):
        if isinstance(config, DirectConfig):
            # It has no step, but its module scores images on the device.
            inputs = prepare(config.features(), EXAMPLES)
            module = initial_module(Run(config, 1), inputs).to(LIKE)
            with OnTheGpu():
                assert module_margins(
                    module, inputs.target, inputs.rows, inputs.val.rows, 4, LIKE
                ).is_meta
        else:
            assert_stays_on_the_gpu(*plain_pack(config))


@pytest.mark.parametrize("name", [name for name in families() if has_fast_form(name)])
def test_the_fast_form_of_each_family(name):
    family = families()[name]
    for config in configurations(family, family().stacking(EXAMPLES).net.supported):
        assert_stays_on_the_gpu(*fast_pack(config))


def test_a_batch_is_made_dense_on_the_device(monkeypatch):
    monkeypatch.setattr(tables, "NARROW_COLUMNS", 0)
    monkeypatch.setattr(tables, "SMALL_TABLE_FLOATS", 0)
    config = MLP(input="all", dropout=0.5)
    assert_stays_on_the_gpu(*fast_pack(config, examples_with_every_source()))


def own_model(name, expression):
    Path(f"{name}.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def __init__(self, inputs):\n"
        "        super().__init__(inputs, 1)\n"
        "        self.register_buffer('buffer', torch.ones(inputs))\n"
        "        self.attribute = torch.ones(inputs)\n"
        "    def forward(self, x):\n"
        f"        return super().forward({expression})\n"
    )
    return family_of(f"{name}:Net", [Path()])(batch_size=8)


def test_a_users_own_module():
    config = own_model("sound", "torch.nn.functional.dropout(x * self.buffer, 0.1, self.training)")
    assert_stays_on_the_gpu(*plain_pack(config))
    assert_stays_on_the_gpu(*fast_pack(config))


@pytest.mark.parametrize(
    ("name", "expression", "message"),
    [
        ("unregistered", "x * self.attribute", "left on the CPU"),
        ("new_tensor", "x + torch.zeros(x.shape)", "left on the CPU"),
        ("branches", "x if x.sum() > 0 else -x", "reads back"),
        ("copies", "x.cpu().to(x.device)", "reads back"),
        ("masks", "x + x[x > 0].mean()", "reads back"),
    ],
)
def test_a_fault_in_a_module_is_found(name, expression, message):
    with pytest.raises(DeviceError, match=message):
        assert_stays_on_the_gpu(*plain_pack(own_model(name, expression)))


def test_a_fault_in_a_fast_form_is_found(monkeypatch):
    def forward(self, x, batch):
        return x * torch.ones(x.shape)

    monkeypatch.setattr(layers.Dropout, "forward", forward)
    with pytest.raises(DeviceError, match="left on the CPU"):
        assert_stays_on_the_gpu(*fast_pack(MLP(dropout=0.5)))
