"""A fast form for any plain module: `torch.func.vmap` runs it for all members of a pack at once.

That saves launches on a GPU. A CPU gains little or loses, so there the runs take the plain path.
"""

from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import fields, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from privtune.dataset.target import Target
from privtune.models.backends.stacked.batches import Batch
from privtune.models.backends.stacked.functional import UnpackableError, VmappedModule
from privtune.models.backends.stacked.pack import StackedNet, StackedPack, with_checked_graphs
from privtune.models.backends.stacked.stack import Stack
from privtune.models.config import Config, Run, Weights
from privtune.models.fast_forms import ANY, SHARED_KEYS, Supported
from privtune.models.inputs.features import Inputs
from privtune.models.inputs.tables import Table, flattened
from privtune.models.networks.adapters import GraphBatch, InstanceBatch
from privtune.models.training.module_pack import ModulePack, arguments
from privtune.models.training.pack import Pack, PacksInTurn, initial_module

DEVICES = ("cuda", "meta")
"""Where the form packs. `meta` stands in for a GPU on a machine without one."""

_COMMON_KEYS = frozenset(key.name for key in fields(Config))
_TRIAL_IMAGES = (5, 3)
"""The batches of the trial. With two sizes, no other dimension can pass for that of the images."""


class _FamilyKeys(Mapping[str, Container[Any]]):
    """`SHARED_KEYS`, and any value of a family's own keys, which its plain module implements."""

    def __getitem__(self, name: str) -> Container[Any]:
        return SHARED_KEYS[name] if name in _COMMON_KEYS else ANY

    def __iter__(self) -> Iterator[str]:
        return iter(SHARED_KEYS)

    def __len__(self) -> int:
        return len(SHARED_KEYS)


class VmappedNet(StackedNet):
    """Members of one architecture, whose gradients come from autograd.

    Args:
        others: the members' tensors that a `Stack` does not hold, `[members, ...]`.
    """

    supported: ClassVar[Supported] = _FamilyKeys()
    uses_autograd = True
    slot_multiple = 1  # a plain module's batch norm would count the padding as images

    def __init__(
        self, stack: Stack, runs: Sequence[Run], target: Target, module: nn.Module, others: Weights
    ) -> None:
        self._target = target
        self._members = len(runs)
        self._module = VmappedModule(module, [run.seed for run in runs], stack.device)
        repeated = _repeated_names(module)
        self._tensors = others | {
            name: tensor.detach().requires_grad_(name in stack.grads)
            for name, tensor in stack.tensors.items()
            if name not in repeated
        }
        self._leaves = [self._tensors[name] for name in stack.grads]
        self._grads = list(stack.grads.values())
        self.row_shape: tuple[int, ...] = (-1,)

    @staticmethod
    def runs_on(device: torch.device, is_forced: bool = False) -> bool:
        return is_forced or device.type in DEVICES

    @staticmethod
    def architecture(config: Config) -> Hashable:
        own_keys = [key.name for key in fields(config) if key.name not in _COMMON_KEYS]
        return config.protocol, *(getattr(config, name) for name in own_keys)

    @classmethod
    def make_pack(
        cls,
        modules: Mapping[Run, nn.Module],
        inputs: Inputs,
        device: torch.device,
        dtype: torch.dtype,
    ) -> Pack:
        like = torch.empty(0, device=device, dtype=dtype)
        compared = list(modules.values())
        if len(modules) == 1:  # a run must take the same path alone as it would in a pack
            (run,) = modules
            compared.append(initial_module(replace(run, seed=run.seed + 1), inputs).to(dtype))
        if obstacle := _find_obstacle(compared, inputs, like):
            notice = (
                f"{next(iter(modules)).config.model} cannot train in packs, because {obstacle}. "
                "Its runs train one at a time, which is slower on a GPU."
            )
            return PacksInTurn(
                [ModulePack(*each, inputs, like) for each in modules.items()], notice
            )
        return with_checked_graphs(partial(VmappedPack, like), modules, inputs, device)

    @staticmethod
    def padded(name: str, shape: torch.Size) -> tuple[int, ...]:
        return shape

    @staticmethod
    def lay_out(rows: Table) -> tuple[Table, ...]:
        return (flattened(rows),)

    def forward(self, x: Tensor, batch: Batch | None) -> Tensor:
        # Members with one seed share a batch, and a module may write to its input.
        x = x.expand(self._members, -1, -1).contiguous().unflatten(2, self.row_shape)
        with torch.set_grad_enabled(batch is not None):
            keys = batch.dropout_keys[:, 0] if batch else None
            self._margins = self._target.margins(self._module.logits(self._tensors, x, keys).mT)
        return self._margins.detach()

    def backward(self, grad: Tensor) -> None:
        grads = torch.autograd.grad(self._margins, self._leaves, grad, materialize_grads=True)
        torch._foreach_copy_(self._grads, grads)


VMAPPED = VmappedNet
"""What a family passes to `Stacking`. Its packs hold runs that differ only in how they train."""


class VmappedPack(StackedPack):
    """A `StackedPack` that also keeps the buffers which a `Stack` leaves out."""

    def __init__(
        self, like: Tensor, modules: Mapping[Run, nn.Module], inputs: Inputs, captures: bool
    ) -> None:
        # A copy, because the trainer measures a member that has ended with its own module.
        self._module = deepcopy(next(iter(modules.values()))).to(like)
        self._repeated = _repeated_names(self._module)
        self._row_shape = arguments(inputs.rows, inputs.train.rows[:1], like)[0].shape[1:]
        names = _other_buffers(list(modules.values()))
        self._others = {
            run: {name: module.get_buffer(name).to(like.device) for name in names}
            for run, module in modules.items()
        }
        super().__init__(VmappedNet, like, modules, inputs, captures)

    def weights(self, member: int) -> Weights:
        weights = super().weights(member)
        others = self._others[self.runs[member]]
        weights |= {name: others[name].clone() for name in others if name in weights}
        return weights | {name: weights[first].clone() for name, first in self._repeated.items()}

    def _make_net(self) -> StackedNet:
        runs = self._stacked_runs
        stacked = {
            name: torch.stack([self._others[run][name] for run in runs])
            for name in self._others[runs[0]]
        }
        # Each run keeps views, so that it sees what the steps write.
        self._others = {
            run: {name: tensor[place] for name, tensor in stacked.items()}
            for place, run in enumerate(runs)
        }
        net = VmappedNet(self._stack, runs, self._target, self._module, stacked)
        net.row_shape = self._row_shape
        return net


def _repeated_names(module: nn.Module) -> dict[str, str]:
    """Map each further name of a tensor in the `state_dict`, as of a tied weight, to its first."""
    tensors = module.state_dict(keep_vars=True)
    first_names: dict[int, str] = {}
    for name, tensor in tensors.items():
        first_names.setdefault(id(tensor), name)
    names = {name: first_names[id(tensor)] for name, tensor in tensors.items()}
    return {name: first for name, first in names.items() if name != first}


def _other_buffers(modules: Sequence[nn.Module]) -> list[str]:
    """Name the buffers that a `Stack` does not hold, and of which each member needs its own.

    The rest are constants, such as a graph's edges. Batching those would make `index_add` loop.
    """
    stored = modules[0].state_dict()
    names = []
    for name, buffer in modules[0].named_buffers():
        if name in stored:
            is_needed = not buffer.is_floating_point()
        else:
            is_needed = not all(torch.equal(buffer, other.get_buffer(name)) for other in modules)
        if is_needed:
            names.append(name)
    return names


def _find_obstacle(modules: Sequence[nn.Module], inputs: Inputs, like: Tensor) -> str | None:
    """Say why the modules cannot train as one, if they cannot."""
    first = modules[0]
    if isinstance(first, GraphBatch | InstanceBatch):
        return "each of its batches of graphs has another size"
    if any(isinstance(layer, nn.RNNBase) for layer in first.modules()):
        return "it has a recurrent layer"
    described = _describe(first)
    if any(_describe(other) != described for other in modules[1:]):
        return "its runs differ in more than the values of their parameters and buffers"

    try:
        _try_steps(modules, inputs, like)
    except torch.OutOfMemoryError:
        raise
    except UnpackableError as error:
        return str(error)
    except Exception as error:  # if the module itself is at fault, the plain path raises it again
        return _explain(error)
    return None


def _describe(module: nn.Module) -> list[Any]:
    """List what one module must have in common with another to stand in for it."""
    tensors = [*module.named_parameters(), *module.named_buffers()]
    described: list[Any] = [(name, x.shape, x.requires_grad) for name, x in tensors]
    for layer in module.modules():
        described.append(type(layer).__qualname__)
        skipped = ("_parameters", "_buffers", "training")
        for value in _leaves([x for name, x in vars(layer).items() if name not in skipped]):
            if isinstance(value, Tensor | np.ndarray | np.generic):
                described.append(repr(value.tolist()))
            elif isinstance(value, int | float | str):
                described.append(repr(value))
    return described


def _leaves(value: Any) -> list[Any]:
    """Return what is in nested lists, tuples and dictionaries."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _leaves(item)]
    return [value]


def _try_steps(modules: Sequence[nn.Module], inputs: Inputs, like: Tensor) -> None:
    """Take a copy of the first module through training and scoring, as a pack of two."""
    module = deepcopy(modules[0]).to(like)
    names = {*module.state_dict(), *_other_buffers(modules)}
    tensors = {
        name: torch.stack([tensor.detach()] * 2).requires_grad_(tensor.requires_grad)
        for name, tensor in (*module.named_parameters(), *module.named_buffers())
        if name in names
    }
    trained = {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}
    vmapped = VmappedModule(module, [0, 1], like.device)

    numbers = []
    for images in _TRIAL_IMAGES:
        (rows,) = arguments(inputs.rows, np.resize(inputs.train.rows, images), like)
        keys = like.new_zeros((2, images), dtype=torch.int32)
        with torch.enable_grad():
            total = vmapped.logits(tensors, torch.stack([rows, rows]), keys).sum()
            grads = torch.autograd.grad(total, list(trained.values()), allow_unused=True)
        for name, grad in zip(trained, grads, strict=True):
            if grad is None:  # torch's optimisers skip it, while a pack's would let it decay
                raise UnpackableError(f"its parameter {name} gets no gradient")
        with torch.no_grad():
            vmapped.logits(tensors, torch.stack([rows, rows]), None)
        attributes = (value for layer in module.modules() for value in vars(layer).values())
        numbers.append(repr([value for value in attributes if isinstance(value, int | float)]))

    # The members would share such a number, and a CUDA graph would never see it change.
    if len(set(numbers)) > 1:
        raise UnpackableError("its forward changes a number outside its parameters and buffers")


def _explain(error: Exception) -> str:
    """Put vmap's usual refusals into a user's terms."""
    message = " ".join(str(error).split())
    causes = {
        "data-dependent control flow": "its forward branches on the values of a tensor",
        ".item()": "its forward reads a number out of a tensor, as .item() does",
        "dynamic shape": "the shape of one of its tensors depends on the data",
        "random operation": "it draws random numbers other than by nn.Dropout or F.dropout",
    }
    for sign, cause in causes.items():
        if sign in message:
            return cause
    return f"torch.func.vmap refuses it ({message.split('. ')[0][:200]})"
