"""A configuration: the keys that every family has, and what a family must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeVar

from torch import nn

from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Features, Inputs, Normalization

if TYPE_CHECKING:
    from privtune.models.compiled.pack import CompiledPack
    from privtune.models.stacked.pack import StackedNet
    from privtune.models.stacked.stack import Weights

T = TypeVar("T")


def key(default: T, **limits: float) -> T:
    """Declare a searchable key, with limits named `ge`, `gt`, `le` or `lt`."""
    return field(default=default, metadata=limits)


@dataclass(frozen=True)
class Size:
    """Estimates from a configuration's keys, without building it."""

    weights: float
    activations: float
    """The floats that one image leaves for the backward pass."""
    cost: float
    """The time for one image, in multiply-adds. It orders the packs and gives the time left."""
    inputs: float = 0
    """The floats for each image that stay in memory."""


@dataclass(frozen=True)
class Stacking:
    """How a configuration trains beside others as batched tensors."""

    net: "type[StackedNet]"
    key: Hashable
    """Equal for the configurations that `net` can hold together."""
    floats: float
    """About how many numbers a member works on in a step. It limits the size of a pack."""
    compiled: "Callable[[], type[CompiledPack]] | None" = None
    """Imports a faster form for the CPU. Numba is not imported until then."""


@dataclass(frozen=True)
class Config(ABC):
    """One point of a search space. A family is a subclass whose fields are its keys."""

    model: ClassVar[str]
    max_hours: ClassVar[float] = 12
    released_defaults: ClassVar[Mapping[str, Any]] = {}
    """Where the defaults of the authors' code are not those of their text."""

    lr: float = key(1e-3, ge=1e-7)
    batch_size: int = key(100, ge=1, le=1_000_000)
    weight_decay: float = key(0.0, ge=0)
    max_epochs: int = key(1000, ge=1, le=1_000_000)
    weighted_loss: bool = False
    normalize: Normalization = "zscore"
    top_entities: int | None = key(None, ge=1, le=1_000_000_000)
    protocol: Literal["text", "released"] = "text"
    tune_threshold: bool = False

    def __post_init__(self) -> None:
        if self.batch_size < self.smallest_batch:
            raise ValueError(f"batch norm needs a batch_size of at least {self.smallest_batch}")

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Return the configuration with these keys, and its protocol's defaults for the rest."""
        defaults = cls.released_defaults if given.get("protocol") == "released" else {}
        return cls(**{**defaults, **given})

    @abstractmethod
    def features(self) -> Features:
        """Return the inputs that the model takes."""

    @abstractmethod
    def build(self, encoder: Any) -> nn.Module:
        """Return a new module that maps inputs to `[images, 2]` logits, the negative class first.

        Args:
            encoder: what `features().fit` returned.
        """

    @abstractmethod
    def size(self, examples: Examples) -> Size: ...

    def stacking(self, examples: Examples) -> Stacking | None:
        """Say how the model is packed. Without an answer, its module is trained on its own."""
        return None

    def prerequisite(self) -> "Config | None":
        """Return a configuration to train first, with the same seed, for `adopt`."""
        return None

    def adopt(self, module: nn.Module, weights: "Weights") -> None:
        """Put the weights of the `prerequisite` into a new module."""
        raise NotImplementedError

    @property
    def released(self) -> bool:
        return self.protocol == "released"

    @property
    def smallest_batch(self) -> int:
        """A last batch with fewer images than this is left out of its epoch."""
        return 1

    @property
    def rows_are_independent(self) -> bool:
        """Whether equal inputs get equal outputs in training, whatever else is in the batch.

        A module that trains on its own then computes them once.
        """
        return False

    @property
    def eval_rows(self) -> int:
        """Rows in one forward pass outside training. Bits depend on it."""
        return 256

    def memory(self, examples: Examples) -> float:
        """Estimate the bytes that training takes.

        A weight is there five times: itself, its gradient, Adam's two moments and its best epoch.
        """
        size, images = self.size(examples), len(examples.labels)
        batch = min(self.batch_size, images)
        return 4 * (5 * size.weights + batch * size.activations + images * size.inputs)

    def values(self) -> dict[str, Any]:
        """Return every key's value."""
        return {"model": self.model} | {key.name: getattr(self, key.name) for key in fields(self)}


@dataclass(frozen=True)
class DirectConfig(Config):
    """A family with no epochs: a rule, or a model that a solver fits."""

    def fit(self, module: nn.Module, inputs: Inputs, seed: int) -> dict[str, Any]:
        """Set the module's buffers from `inputs.train`, and return any choices made on the way."""
        return {}


@dataclass(frozen=True)
class Run:
    """One training of a configuration."""

    config: Config
    seed: int
    fold: int = 0
    repeat: int = 0
