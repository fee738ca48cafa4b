"""A user's own `nn.Module` as a family: the arguments of its constructor are its keys."""

import dataclasses
import keyword
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import nn

from privtune.dataset.target import Target
from privtune.models import user_code
from privtune.models.backends.stacked.vmapped import VMAPPED
from privtune.models.config import ELEMENTWISE_COST, Config, Size
from privtune.models.fast_forms import Stacking
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Normalization
from privtune.models.inputs.graph import GraphEncoder, GraphFeatures
from privtune.models.inputs.input_key import Input
from privtune.models.inputs.instances import (
    Edges,
    InstanceEncoder,
    InstanceFeatures,
    Nodes,
    check_edges,
)
from privtune.models.inputs.joint import FlatEncoder, FlatFeatures, flat_features
from privtune.models.inputs.nodes import PRIVACY_NODES, NodeFeatures
from privtune.models.networks.adapters import FlatRows, GraphBatch, InstanceBatch, takes
from privtune.models.own.arguments import (
    OUTPUTS,
    Argument,
    arguments_of,
    name_is_taken,
)
from privtune.models.own.class_source import check_copy, source_of
from privtune.models.own.errors import UnusableModuleError
from privtune.models.own.forward import takes_graphs

_RESERVED_NAMES = frozenset(
    "model seed fold repeat status error epochs best_epoch parameters collapsed "  # noqa: SIM905
    "configuration synthetic threshold n n_seeds failed pruned pareto within_noise p_value "
    "net code arguments".split()
)
"""The tables' columns, and attributes of a family."""
_LATER_COLUMNS = ("verdict", "to_settle", "gap", "gap_low", "gap_high")
"""More of those, which a stored module may have as arguments."""
MODULE_KEYS = {
    name: f"module_{name}"
    for name in ("optimizer", "momentum", "schedule", "patience", "monitor", "label_smoothing")
}
"""The names that only a stored module's arguments may have, with their keys: see `stored_keys`."""
_STEP_OVERHEAD = 100_000
"""What a step with autograd costs besides its arithmetic, in multiply-adds for one image."""
_FLOATS_PER_EDGE = 128
"""A guess at the messages that a user's graph network keeps for the backward pass."""
_FLOATS_PER_WEIGHT = 3
"""For `Stacking.floats`. A user's module may have far more weights than activations."""


@dataclass(frozen=True)
class Custom(Config):
    """The base of the families that `custom_family` makes, one for each module class.

    A constructor's argument cannot have the name of an attribute, so new ones are private.
    """

    net: ClassVar[type[nn.Module]]
    code: ClassVar[user_code.Code]
    arguments: ClassVar[dict[str, Argument]]
    """The constructor's arguments, by their keys."""

    confidence: bool = False

    def refusal(self, target: Target) -> None:
        return None

    def build(self, encoder: Any) -> nn.Module:
        return self.build_for(encoder, Target.of(("negative", "positive")))

    def fast_forms(self, examples: Examples) -> Stacking:
        size = self.size(examples)
        floats = _FLOATS_PER_WEIGHT * size.weights + self.batch_size * size.activations
        return Stacking(VMAPPED, key=None, floats=floats)

    @property
    def confidence_threshold(self) -> float | None:
        # A module that has an argument of that name keeps it.
        return None if "min_confidence" in self.arguments else super().confidence_threshold

    @property
    def smallest_batch(self) -> int:
        return min(2, self.batch_size)  # the module may have batch norm

    def _node_features(self) -> NodeFeatures:
        return NodeFeatures(self.confidence, self.normalize, self.top_entities, self.released)

    def _module(self, inputs: int, target: Target | None = None) -> nn.Module:
        given = {
            argument.parameter.name: argument.for_constructor(getattr(self, key))
            for key, argument in self.arguments.items()
        }
        # For two classes it is an ordinary key, because a module may give one logit or two.
        if OUTPUTS in given and target and target.shape:
            given[OUTPUTS] = target.outputs
        with user_code.in_use(self.code):
            return self.net(inputs, **given)

    def _count_weights(self, inputs: int) -> int:
        # A constructor that raises does so again in a worker, which records it as a failed run.
        with suppress(Exception), torch.device("meta"):
            return sum(parameter.numel() for parameter in self._module(inputs).parameters())
        return inputs

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker needs no shared disk: the source goes along."""
        values = {key.name: getattr(self, key.name) for key in dataclasses.fields(self)}
        return _unpickle, (self.model, self.code, values)


@dataclass(frozen=True)
class CustomFlat(Custom):
    """A module whose `forward` takes `[images, inputs]`."""

    input: Input = "entities"

    def features(self) -> FlatFeatures:
        return flat_features(self.input, self._node_features())

    def build_for(self, encoder: FlatEncoder, target: Target) -> nn.Module:
        return FlatRows(self._module(math.prod(encoder.shape), target), target)

    def size(self, examples: Examples) -> Size:
        inputs = self.features().width(examples)
        weights = self._count_weights(inputs)
        stored = inputs * self.features().stored_share(examples)
        return Size(weights, inputs, weights + _STEP_OVERHEAD, 2 * stored)


@dataclass(frozen=True)
class CustomGraph(Custom):
    """A module whose `forward` takes a batch of graphs, which `GraphBatch` describes."""

    normalize: Normalization = "none"
    """A rare entity's z-score is in the tens, and would drown the one-hot beside it."""
    prior: Literal["bipartite", "cooccurrence", "none"] = "bipartite"
    nodes: Nodes = "kinds"
    edges: Edges = "full"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_edges(*self._graph)

    @property
    def _graph(self) -> tuple[Nodes, Edges]:
        """The two keys. A module that has an argument of such a name keeps it, with the default."""
        nodes = CustomGraph.nodes if "nodes" in self.arguments else self.nodes
        return nodes, CustomGraph.edges if "edges" in self.arguments else self.edges

    def idle_keys(self) -> dict[str, str]:
        has_instances = self._graph[0] == "instances"
        return super().idle_keys() | (
            {"prior": "it belongs to `nodes: kinds`"} if has_instances else {}
        )

    def features(self) -> GraphFeatures | InstanceFeatures:
        nodes, edges = self._graph
        if nodes == "instances":
            return InstanceFeatures(edges, self.top_entities, takes(self.net, "edge_type"))
        return GraphFeatures(self._node_features(), None)

    def build_for(self, encoder: GraphEncoder | InstanceEncoder, target: Target) -> nn.Module:
        if isinstance(encoder, InstanceEncoder):
            kinds = len(encoder.entities)
            return InstanceBatch(self._module(encoder.value_count + kinds, target), target, kinds)

        if self.prior == "none":
            adjacency = np.zeros_like(encoder.priors.bipartite)
        else:
            adjacency = getattr(encoder.priors, self.prior)
        net = self._module(GraphBatch.node_width(encoder.nodes.shape), target)
        return GraphBatch(net, target, encoder.nodes, adjacency)

    def size(self, examples: Examples) -> Size:
        if isinstance(features := self.features(), InstanceFeatures):
            nodes, edges = features.graph_size(examples)
            weights = self._count_weights(features.kinds(examples))
            activations = nodes * features.kinds(examples) + _FLOATS_PER_EDGE * edges
            cost = nodes * weights + ELEMENTWISE_COST * activations + _STEP_OVERHEAD
            return Size(weights, activations, cost, inputs=8 * nodes + edges)

        shape = self._node_features().shape(examples)
        inputs = GraphBatch.node_width(shape)
        weights = self._count_weights(inputs)

        held = np.bincount(examples.image, minlength=len(examples.labels))
        graph_sizes = np.minimum(PRIVACY_NODES + held, shape[0])
        nodes = float(graph_sizes.mean())
        pairs = float(np.square(graph_sizes).mean())
        edges = pairs if self.prior == "cooccurrence" else 2 * PRIVACY_NODES * nodes

        activations = nodes * inputs + pairs + _FLOATS_PER_EDGE * edges
        cost = nodes * weights + ELEMENTWISE_COST * activations + _STEP_OVERHEAD
        stored = math.prod(shape) * self.features().stored_share(examples)
        # The priors are matrices over all the nodes.
        return Size(weights + shape[0] ** 2, activations, cost, stored)


def custom_family(reference: str, folders: Iterable[Path]) -> type[Custom]:
    """Import `module:Class` from one of `folders`, or else as an installed module.

    Raises:
        ValueError: with the reason why it cannot serve.
    """
    return _without_training_names(stored_family(reference, folders))


def stored_family(reference: str, folders: Iterable[Path]) -> type[Custom]:
    """Do as `custom_family`, and also take a module that only an earlier release would train."""
    module, _, name = reference.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), name]):
        raise ValueError("write it as my_module:MyNet")
    if module.endswith(".py"):
        raise ValueError(f"write it without .py, as {module[:-3]}:{name}")
    if module == "__main__":
        raise ValueError(
            f'workers cannot import that. In Python, give the class itself: "model": {name}. '
            "For a spec file, put the class in a file of its own"
        )
    with _importing():
        return _make_family(reference, user_code.of_model(module, name, folders))


def family_of_class(net: type) -> type[Custom]:
    """Return the family of a class from a file, a script or a notebook. It is made from its source.

    Raises:
        ValueError: with the reason why it cannot serve.
    """
    if not issubclass(net, nn.Module):
        raise ValueError("it is no subclass of torch.nn.Module")
    with _importing():
        family = _make_family(*source_of(net))
    check_copy(net, family.net)
    return _without_training_names(family)


def _without_training_names(family: type[Custom]) -> type[Custom]:
    for argument in family.arguments.values():
        if argument.parameter.name.lower() in (*MODULE_KEYS, *_LATER_COLUMNS):
            raise name_is_taken(argument.parameter)
    return family


@contextmanager
def _importing() -> Iterator[None]:
    try:
        yield
    except UnusableModuleError:
        raise
    except (Exception, SystemExit) as error:  # whatever the user's module raises
        raise ValueError(f"it cannot be imported: {type(error).__name__}: {error}") from None


@cache
def _make_family(reference: str, code: user_code.Code) -> type[Custom]:
    module, _, name = reference.partition(":")
    net = getattr(user_code.load(module, code), name, None)
    if not (isinstance(net, type) and issubclass(net, nn.Module)):
        raise UnusableModuleError(f"{module} has no nn.Module called {name}")

    base = CustomGraph if takes_graphs(net) else CustomFlat
    by_name = arguments_of(net, partial(_is_reserved, base))
    arguments = {MODULE_KEYS.get(key, key): argument for key, argument in by_name.items()}
    fields = [
        (key, argument.type, dataclasses.field(default=argument.default, kw_only=True))
        for key, argument in arguments.items()
    ]
    namespace = {"model": reference, "net": net, "code": code, "arguments": arguments}
    return dataclasses.make_dataclass(name, fields, bases=(base,), namespace=namespace, frozen=True)


def _unpickle(reference: str, code: user_code.Code, values: dict[str, Any]) -> Custom:
    return _make_family(reference, code)(**values)


def _is_reserved(base: type[Custom], name: str) -> bool:
    if name in ("activation", "nodes", "edges", "min_confidence", *MODULE_KEYS):
        return False
    if keyword.iskeyword(name):  # as `Lambda` is in lower case
        return True
    return name in _RESERVED_NAMES or name in base.__dataclass_fields__ or hasattr(base, name)
