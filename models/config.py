"""A configuration: the keys that every family has, and what a family must provide."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from torch import nn

from privtune.models.examples import Examples
from privtune.models.inputs import Encoder, Features
from privtune.models.nodes import Normalization

if TYPE_CHECKING:
    from privtune.models.stacked_pack import StackedNet

T = TypeVar("T")


def key(default: T, **limits: float) -> T:
    """Declare a searchable key, with limits named `ge`, `gt`, `le` or `lt`."""
    return field(default=default, metadata=limits)


@dataclass(frozen=True)
class Stacking:
    """How a configuration trains beside others as batched tensors."""

    net: "type[StackedNet]"
    key: Hashable
    """Equal for the configurations that `net` can hold together."""
    merge: bool
    """Whether the equal rows of a batch are computed once. Their number depends on the seed, and
    the shape of a product can change its bits, so such runs pack with their own seed only."""
    floats: int
    """About how many numbers a member works on in a step. It limits the size of a pack."""


@dataclass(frozen=True)
class Config(ABC):
    """One point of a search space. A family is a subclass whose fields are its keys."""

    model: ClassVar[str]
    max_hours: ClassVar[float] = 12

    lr: float = key(1e-3, ge=1e-7)
    batch_size: int = key(100, ge=1, le=1_000_000)
    weight_decay: float = key(0.0, ge=0)
    max_epochs: int = key(1000, ge=1, le=1_000_000)
    weighted_loss: bool = False
    normalize: Normalization = "zscore"
    top_entities: int | None = key(None, ge=1, le=1_000_000_000)

    def __post_init__(self) -> None:
        if self.batch_size < self.smallest_batch:
            raise ValueError(f"batch_norm needs a batch_size of at least {self.smallest_batch}")

    @abstractmethod
    def features(self) -> Features:
        """Return the inputs that the model takes."""

    @abstractmethod
    def build(self, encoder: Encoder) -> nn.Module:
        """Return a new module that maps `[images, *encoder.shape]` to `[images, 2]` logits."""

    @abstractmethod
    def cost(self, examples: Examples) -> float:
        """Estimate the multiply-adds for one image. It orders the packs and the time left."""

    def stacking(self, examples: Examples) -> Stacking | None:
        """Say how the model is packed. Without an answer, its module is trained on its own."""
        return None

    @property
    def smallest_batch(self) -> int:
        """A last batch with fewer images than this is left out of its epoch."""
        return 1

    def values(self) -> dict[str, Any]:
        """Return every key's value."""
        return {"model": self.model} | {key.name: getattr(self, key.name) for key in fields(self)}


@dataclass(frozen=True)
class Run:
    """One training of a configuration."""

    config: Config
    seed: int
    fold: int = 0
    repeat: int = 0
