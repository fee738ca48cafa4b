"""A pack whose members are batched tensors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from privtune.dataset.target import Target
from privtune.models.backends.stacked.batches import Batch, Epoch
from privtune.models.backends.stacked.capture import TRIAL_STEPS, CapturedStep, uses_cuda_graphs
from privtune.models.backends.stacked.stack import LANES, Stack, pad
from privtune.models.backends.stacked.table import DeviceTable, upload
from privtune.models.config import Config, Run, Weights
from privtune.models.fast_forms import Backend, Supported
from privtune.models.inputs.examples import Indices
from privtune.models.inputs.features import Inputs, Split
from privtune.models.inputs.tables import Table
from privtune.models.training.agreement import find_disagreement
from privtune.models.training.optimizers import as_stacked_state
from privtune.models.training.pack import Pack, cross_entropy
from privtune.models.update_rules import UPDATE_RULES


class StackedNet(ABC):
    """The arithmetic of one architecture over a `Stack`. It holds no state of its own.

    A subclass is a fast form, which a family offers in `fast_forms`.

    A member's bits must not depend on its neighbours, so a net uses only batched products,
    sums within a member, and element-wise operations that round the same everywhere in a tensor.
    Others, such as `sigmoid`, `lerp` and the gradient of `tanh`, round differently in a tensor's
    tail, and are safe only where each member has a multiple of 32 elements.
    """

    supported: ClassVar[Supported]
    backend: ClassVar[Backend] = "stacked"
    uses_autograd: ClassVar[bool] = False
    slot_multiple: ClassVar[int] = LANES
    """Each batch is padded to a multiple of this many slots."""

    @abstractmethod
    def __init__(
        self, stack: Stack, runs: Sequence[Run], target: Target, *constants: Tensor
    ) -> None: ...

    @staticmethod
    def runs_on(device: torch.device, is_forced: bool = False) -> bool:
        return True

    @staticmethod
    def architecture(config: Config) -> Hashable:
        return None

    @classmethod
    def make_pack(
        cls,
        modules: Mapping[Run, nn.Module],
        inputs: Inputs,
        device: torch.device,
        dtype: torch.dtype,
    ) -> Pack:
        like = torch.empty(0, device=device, dtype=dtype)
        return with_checked_graphs(partial(StackedPack, cls, like), modules, inputs, device)

    @staticmethod
    @abstractmethod
    def padded(name: str, shape: torch.Size) -> tuple[int, ...]:
        """Return the shape that a member's tensor takes in the stack."""

    @staticmethod
    @abstractmethod
    def lay_out(rows: Table) -> tuple[Table, ...]:
        """Return the distinct inputs as `forward` wants them, `[rows, size]`, then any
        `constants` that the net needs to read them."""

    @abstractmethod
    def forward(self, x: Tensor, batch: Batch | None) -> Tensor:
        """Map `[members or 1, slots, size]` to margins `[members, *Target.shape, slots]`.

        A `batch` means training.
        """

    @abstractmethod
    def backward(self, grad: Tensor) -> None:
        """Fill `Stack.grads` from the gradient of the margins that `forward` returned last."""


class PackOnStack(ABC):
    """What a `Pack` does with its members' weights, if they are in a `Stack`."""

    notice: str | None = None

    def __init__(
        self, modules: Mapping[Run, nn.Module], make_stack: Callable[[list[nn.Module]], Stack]
    ) -> None:
        # A `Stack` needs the members with the most tensors first.
        self.runs = sorted(modules, key=lambda run: -len(modules[run].state_dict()))
        self._stack = make_stack([modules[run] for run in self.runs])

        # The members have these in common, since they are part of `pack_key`.
        config = self.runs[0].config
        self._rule = UPDATE_RULES[config.optimizer]
        self._momentum = float(config.momentum)

    def weights(self, member: int) -> Weights:
        return self._stack.weights(member)

    def optimiser(self, member: int) -> Weights:
        return {name: view.clone() for name, view in self._stack.optimiser(member).items()}

    def resume(self, member: int, optimiser: Weights) -> None:
        views = self._stack.optimiser(member)
        for name, tensor in as_stacked_state(optimiser, self._stack.modules[member]).items():
            views[name].copy_(tensor)

    def keep(self, members: Sequence[int]) -> None:
        self.runs = [self.runs[member] for member in members]
        self._stack.keep(members)
        self._bind()

    @abstractmethod
    def _bind(self) -> None:
        """Take new views of the stack."""


class StackedPack(PackOnStack):
    """A `Pack` in which each step of a `StackedNet` serves all members.

    A CUDA graph holds the addresses of the stack, so it is lost when the stack shrinks. Under a
    graph, members that have stopped therefore stay in the stack, at a rate of 0, until they are
    half of it. A pack of 100 is then captured at most 7 times.
    """

    backend: Backend = "stacked"

    def __init__(
        self,
        net: type[StackedNet],
        like: Tensor,
        modules: Mapping[Run, nn.Module],
        inputs: Inputs,
        captures: bool,
    ) -> None:
        device, dtype = like.device, like.dtype
        super().__init__(modules, lambda members: Stack(members, net.padded, device, dtype))
        self._captures = captures
        self._net_class = net
        self._stacked_runs = self.runs
        self._places = list(range(len(self.runs)))  # where each of `runs` is in the stack
        self._train = inputs.train
        self._target = inputs.target
        table, *constants = inputs.laid_out(net.lay_out)
        self._table = DeviceTable(table, device, dtype)
        self._like = self._table.like
        self._constants = [upload(constant[:], self._like) for constant in constants]
        self._bind()

    def train_epoch(self, epoch: int, rates: Sequence[float]) -> Tensor:
        runs = self._stacked_runs
        rate_of = dict(zip(self.runs, rates, strict=True))
        decays = [run.config.weight_decay for run in runs]
        self._stack.configure([rate_of.get(run, 0.0) for run in runs], decays)
        step = self._captured or self._step
        with torch.inference_mode(not self._net.uses_autograd):
            batches = Epoch(
                runs, epoch, self._train, self._target, self._net.slot_multiple, self._like
            )
            margins = self._joined(map(step, batches), batches.loss_weights.shape[-1])
            losses = cross_entropy(margins, batches.loss_weights, batches.positive_weights)
            return self._of_members(losses / len(batches))

    def margins(self, rows: Indices) -> Tensor:
        slots = pad(len(rows), self._net.slot_multiple)
        padded = torch.from_numpy(np.resize(rows, slots)).to(self._like.device)
        parts = padded[None].split(self.runs[0].config.eval_rows, 1)
        chunks = (self._table.take(part) for part in parts)
        with torch.inference_mode(not self._net.uses_autograd), torch.no_grad():
            margins = self._joined((self._net.forward(x, None) for x in chunks), slots)
        return self._of_members(margins)[..., : len(rows)]

    def weights(self, member: int) -> Weights:
        return super().weights(self._places[member])

    def optimiser(self, member: int) -> Weights:
        return super().optimiser(self._places[member])

    def resume(self, member: int, optimiser: Weights) -> None:
        super().resume(self._places[member], optimiser)

    def keep(self, members: Sequence[int]) -> None:
        self.runs = [self.runs[member] for member in members]
        self._places = [self._places[member] for member in members]
        if self._captured and 2 * len(self.runs) > len(self._stacked_runs):
            return

        self._stack.keep(self._places)
        self._stacked_runs = self.runs
        self._places = list(range(len(self.runs)))
        self._bind()

    def _of_members(self, stacked: Tensor) -> Tensor:
        """Leave out the rows of those that have stopped."""
        return stacked if len(stacked) == len(self.runs) else stacked[self._places]

    def _joined(self, parts: Iterable[Tensor], slots: int) -> Tensor:
        """Lay the batches' margins end to end as they come, for the reason in `module_margins`."""
        margins = self._like.new_empty(len(self._stacked_runs), *self._target.shape, slots)
        start = 0
        for part in parts:
            margins.narrow(-1, start, part.shape[-1]).copy_(part)
            start += part.shape[-1]
        return margins

    def _step(self, batch: Batch) -> Tensor:
        """Take one training step, and return the margins from before it."""
        rows = batch.rows
        # New memory for each step would cost more in page faults than the copy does.
        x = self._table.take(rows, out=self._input_buffers.get(rows.shape))
        self._input_buffers[rows.shape] = x

        margin = self._net.forward(x, batch)
        # The loss's gradient is weight × (sigmoid(margin) − label). The sigmoid is written out,
        # because torch's rounds differently in the tail of a tensor.
        denominator = margin.neg().exp_().add_(1)
        self._net.backward((batch.loss_weights / denominator).sub_(batch.positive_weights))
        self._stack.step(self._rule, self._momentum)
        return margin

    def _make_net(self) -> StackedNet:
        return self._net_class(self._stack, self._stacked_runs, self._target, *self._constants)

    def _bind(self) -> None:
        self._net = self._make_net()
        self._input_buffers: dict[torch.Size, Tensor] = {}
        self._captured = CapturedStep(self._step) if self._captures else None


def with_checked_graphs(
    build: Callable[[Mapping[Run, nn.Module], Inputs, bool], StackedPack],
    modules: Mapping[Run, nn.Module],
    inputs: Inputs,
    device: torch.device,
) -> StackedPack:
    """Return a pack whose steps are CUDA graphs, if a trial on copies shows that they work.

    Args:
        build: takes the modules, the inputs and whether to capture the steps.
    """
    if not uses_cuda_graphs(device):
        return build(modules, inputs, False)

    config = next(iter(modules)).config
    batch_size = min(config.batch_size, len(inputs.train.rows))
    tried = {
        replace(run, config=replace(run.config, batch_size=batch_size)): module
        for run, module in islice(modules.items(), 2)
    }
    images = np.resize(np.arange(len(inputs.train.rows)), TRIAL_STEPS * batch_size)
    short = replace(inputs, train=Split(inputs.train.rows[images], inputs.train.labels[images]))
    fault = find_disagreement(
        lambda: build({run: deepcopy(module) for run, module in tried.items()}, short, True),
        reference=build({run: deepcopy(module) for run, module in tried.items()}, short, False),
        rows=inputs.val.rows[: config.eval_rows],
    )

    pack = build(modules, inputs, fault is None)
    if fault:
        pack.notice = f"{config.model} trains without CUDA graphs, because with them {fault}."
    return pack
