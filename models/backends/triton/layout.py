"""Where a member's weights and its batch lie in its memory."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from privtune.models import randomness
from privtune.models.backends.stacked.stack import pad
from privtune.models.backends.triton import arguments
from privtune.models.backends.triton.arguments import ALIGNMENT, Factors, Layer, Member
from privtune.models.config import Run, Weights
from privtune.models.networks.ga_mlp import GraphAgnostic
from privtune.models.networks.perceptron import Perceptron

_NORM_TENSORS = {
    "weight": arguments.WEIGHT,
    "bias": arguments.BIAS,
    "running_mean": arguments.RUNNING_MEAN,
    "running_var": arguments.RUNNING_VARIANCE,
}
_NORM_VECTORS = 6
_COPIES_OF_THE_STATE = 4
"""The state itself, its gradient and the optimiser's two moments."""


class _View(NamedTuple):
    """The arguments of `as_strided` for one tensor of the module."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    place: int


class _Stage(NamedTuple):
    """The parts of a module that make up one `Layer`, by their names."""

    linears: list[str]
    """Several of them each take one input, and their outputs lie side by side."""
    norm: str | None = None
    on_nodes: bool = False


@dataclass
class _Cursor:
    end: int = 0

    def take(self, floats: int) -> int:
        """Reserve so many floats, and return their place."""
        place = self.end
        self.end += pad(floats, ALIGNMENT)
        return place


@dataclass
class _State:
    """The places of one stage's parameters."""

    inputs: int
    units: int
    weight: int
    bias: int
    norm: int = 0
    channels: int = 0
    views: dict[str, _View] = field(default_factory=dict)


class Layout:
    """One member, as if it were alone in the pack's memory and tables.

    Args:
        images: the most that a batch has.
        node_rows: the most rows of nodes that a batch has, if the module is a GA-MLP.

    Attributes:
        floats: all that the member takes.
        unit_keys: for the dropout of its inputs, and then of each layer.
    """

    def __init__(self, run: Run, module: nn.Module, images: int, node_rows: int) -> None:
        assert isinstance(module, Perceptron | GraphAgnostic)
        self._module = module
        self._stages = _stages_of(module)
        self._memory = _Cursor()
        states = [self._place_linear(stage) for stage in self._stages]
        parameters = self._memory.end
        for stage, state in zip(self._stages, states, strict=True):
            self._place_norm(stage, state)
        self.size = self._memory.end
        self._memory.take((_COPIES_OF_THE_STATE - 1) * self.size)
        self._views = {name: view for state in states for name, view in state.views.items()}

        dropout = module.dropout.p if isinstance(module, Perceptron) else 0
        widths = [pad(size, ALIGNMENT) for size in (states[0].inputs, *(s.units for s in states))]
        self.unit_keys = _unit_keys(run.seed, widths if dropout else [])
        self.layers = self._place_batch(states, images, node_rows, np.cumsum(widths).tolist())

        is_mean = isinstance(module, GraphAgnostic) and module.pooling == "mean"
        self.pools_by_mean = is_mean
        self._dropout = dropout
        most_rows = pad(node_rows, ALIGNMENT)
        has_transforms = isinstance(module, GraphAgnostic) and len(module.transforms) > 0
        self.member = Member(
            start=0,
            size=self.size,
            parameters=parameters,
            first_layer=0,
            layers=len(self.layers),
            batch_size=images,
            activation=arguments.ACTIVATIONS.index(run.config.activation),
            drops=int(dropout > 0),
            dropout_threshold=randomness.dropout_threshold(dropout),
            input_keys=0,
            loss_table=0,
            has_labels=0,
            node_layers=sum(stage.on_nodes for stage in self._stages),
            block=module.width if has_transforms else 0,
            most_rows=most_rows,
            membership=self._memory.take(images * most_rows),
            row_counts=self._memory.take(most_rows),
            row_nodes=self._memory.take(most_rows),
            row_sums=self._memory.take(most_rows),
        )
        self.floats = self._memory.end

    def factors(self, nodes: int) -> Factors:
        return Factors(1 / (1 - self._dropout), 1 / nodes if self.pools_by_mean else 1)

    def views(self, state: Tensor) -> Weights:
        """Return the module's tensors within a flat state, or within one of its moments."""
        start = int(state.storage_offset())
        return {
            name: state.as_strided(view.shape, view.strides, start + view.place)
            for name, view in self._views.items()
        }

    def _place_linear(self, stage: _Stage) -> _State:
        outputs, inputs = self._module.get_parameter(f"{stage.linears[0]}.weight").shape
        parts = len(stage.linears)
        stride = pad(parts * outputs, ALIGNMENT)
        weight = self._memory.take(pad(parts * inputs, ALIGNMENT) * stride)
        state = _State(parts * inputs, parts * outputs, weight, bias=self._memory.take(stride))
        for part, name in enumerate(stage.linears):
            corner = weight + part * (inputs * stride + outputs)
            state.views[f"{name}.weight"] = _View((outputs, inputs), (1, stride), corner)
            state.views[f"{name}.bias"] = _View((outputs,), (1,), state.bias + part * outputs)
        return state

    def _place_norm(self, stage: _Stage, state: _State) -> None:
        norm = self._module.get_submodule(stage.norm) if stage.norm else None
        if isinstance(norm, nn.BatchNorm1d):
            state.channels = pad(norm.num_features, ALIGNMENT)
            state.norm = self._memory.take(_NORM_VECTORS * state.channels)
            for name, position in _NORM_TENSORS.items():
                place = state.norm + position * state.channels
                state.views[f"{stage.norm}.{name}"] = _View((norm.num_features,), (1,), place)

    def _place_batch(
        self, states: list[_State], images: int, node_rows: int, key_places: list[int]
    ) -> list[Layer]:
        rows_of = [node_rows if stage.on_nodes else images for stage in self._stages]
        # One layer's gradients are at work at a time, so all layers share their room.
        room = max(rows_of) * max(pad(state.units, ALIGNMENT) for state in states)
        between_layers, before_norm = self._memory.take(room), self._memory.take(room)

        layers: list[Layer] = []
        for number, (state, rows) in enumerate(zip(states, rows_of, strict=True)):
            inputs, outputs = pad(state.inputs, ALIGNMENT), pad(state.units, ALIGNMENT)
            is_pooled = number > 0 and self._stages[number - 1].on_nodes
            is_pooled &= not self._stages[number].on_nodes
            x = self._memory.take(rows * inputs) if number == 0 or is_pooled else layers[-1].y
            z, y = self._memory.take(rows * outputs), self._memory.take(rows * outputs)
            layer = Layer(
                *(inputs, outputs, state.weight, state.bias, x, z, y),
                x_grad=self._memory.take(rows * inputs) if is_pooled else between_layers,
                z_grad=before_norm if state.channels else y,
                y_grad=between_layers,
                norm=state.norm,
                channels=state.channels,
                units=state.units,
                unit_keys=key_places[number],
            )
            layers.append(layer)
        return layers


def _stages_of(module: Perceptron | GraphAgnostic, prefix: str = "") -> list[_Stage]:
    if isinstance(module, Perceptron):
        depth = range(len(module.hidden))
        hidden = [_Stage([f"{prefix}hidden.{at}"], f"{prefix}norms.{at}") for at in depth]
        return [*hidden, _Stage([f"{prefix}head"])]

    transforms = [f"transforms.{feature}" for feature in range(len(module.transforms))]
    first = [_Stage(transforms, on_nodes=True)] if transforms else []
    depth = range(len(module.layers))
    shared = [_Stage([f"layers.{at}"], f"norms.{at}", on_nodes=True) for at in depth]
    return [*first, *shared, *_stages_of(module.classifier, "classifier.")]


def _unit_keys(seed: int, widths: list[int]) -> NDArray[np.int32]:
    keys = [randomness.unit_keys(seed, layer, width) for layer, width in enumerate(widths)]
    return np.concatenate([np.empty(0, np.int32), *keys])
