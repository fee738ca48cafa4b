"""A configuration: the keys that every family has, and what a family must provide."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache
from typing import Any, ClassVar, Literal, NewType, Self, TypeVar, cast

import torch
from torch import Tensor, nn

from privtune.dataset.target import Target, TwoClasses
from privtune.models.fast_forms import Backend, FastForm, Stacking, Supported
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Features, Inputs, Normalization, Reading
from privtune.models.inputs.input_key import PAPERS_UNION

T = TypeVar("T")

Weights = dict[str, Tensor]
"""A module's `state_dict`."""

Monitor = NewType("Monitor", str)
"""A validation measure, such as `val_auc`. A spec may leave out the prefix."""

ELEMENTWISE_COST = 30
"""For `Size.cost`: element-wise passes take about this many multiply-adds for each activation."""
BACKBONE_COST = 200
"""For `Size.cost`: a convolutional network spends about this many on each of its activations."""

_KEYS_OF_INPUTS: dict[str, tuple[tuple[Any, Any], str]] = {
    "normalize": (("none", "zscore"), "it scales none of the inputs that the model reads"),
    "confidence": ((False, True), "the model reads no entities, or always their confidences"),
    "top_entities": ((1, 2), "the model reads no list of entities"),
}
"""The keys that act through `features` alone: two values to try, and why both may give the same."""

_BYTES_PER_FLOAT = 4
_COPIES_OF_A_WEIGHT = 5
"""The weight itself, its gradient, Adam's two moments and its value at the best epoch."""


def key(default: T, **limits: float) -> T:
    """Declare a searchable key, with limits named `ge`, `gt`, `le` or `lt`."""
    return field(default=default, metadata=limits)


@dataclass(frozen=True)
class Size:
    """Estimates from a configuration's keys, without building it."""

    weights: float
    """The number of parameters."""
    activations: float
    """The floats that one image leaves for the backward pass."""
    cost: float
    """The time for one image, in multiply-adds. It orders the packs and gives the time left."""
    inputs: float = 0
    """The floats for each image that stay in memory: see `Features.stored_share`."""


@dataclass(frozen=True)
class Config(ABC):
    """One point of a search space. A family is a subclass whose fields are its keys."""

    model: ClassVar[str]
    """The family's name in a spec."""
    max_hours: ClassVar[float] = 12
    can_use_gpu: ClassVar[bool] = True
    """Whether training gains from a GPU. If not, its worker is given none."""
    depends_on_seed: ClassVar[bool] = True
    """If not, one run is enough to judge a configuration."""
    released_defaults: ClassVar[Mapping[str, Any]] = {}
    """Where the defaults of the authors' code are not those of their text."""
    first_defaults: ClassVar[Mapping[str, Any]] = {}
    """What runs did before a key existed, where that is not the key's default now."""
    logits_from: ClassVar[str | None] = None
    """The name of the `nn.Linear` that gives the module's logits. With none, the family serves two
    classes alone, unless it overrides `build_for` and `refusal`."""
    activation = "relu"
    """It is no key here. A family that offers a choice declares it as one."""

    lr: float = key(1e-3, ge=1e-7)
    batch_size: int = key(100, ge=1, le=1_000_000)
    weight_decay: float = key(0.0, ge=0)
    max_epochs: int = key(1000, ge=1, le=1_000_000)
    weighted_loss: bool = False
    normalize: Normalization = "zscore"
    top_entities: int | None = key(None, ge=1, le=1_000_000_000)
    protocol: Literal["text", "released"] = "text"
    tune_threshold: bool = False
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    momentum: float = key(0.9, ge=0, lt=1)
    """SGD's momentum, or the first beta of Adam and AdamW."""
    schedule: Literal["plateau", "cosine", "constant"] = "plateau"
    patience: int = key(10, ge=0, le=1_000_000)
    monitor: Monitor = Monitor("val_balanced_accuracy")
    label_smoothing: float = key(0.0, ge=0, lt=1)
    min_confidence: float | None = key(None, ge=0, le=1)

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

    def build_for(self, encoder: Any, target: Target) -> nn.Module:
        """Return a new module with a logit for each of a target's outputs."""
        module = self.build(encoder)
        if self.logits_from and target.outputs != 2:
            inputs = cast(nn.Linear, module.get_submodule(self.logits_from)).in_features
            module.set_submodule(self.logits_from, nn.Linear(inputs, target.outputs))
        return module

    def refusal(self, target: Target) -> str | None:
        """Say why the model cannot learn a target, if it cannot."""
        if self.logits_from or isinstance(target, TwoClasses):
            return None
        return f"{self.model} tells two classes apart, and the dataset has {target.summary}"

    def lacking(self, examples: Examples) -> str | None:
        """Say why this configuration cannot train on a dataset, if it cannot."""
        refusal = examples.target and self.refusal(examples.target)
        return refusal or self.features().lacking(examples)

    @abstractmethod
    def size(self, examples: Examples) -> Size:
        """Estimate the model's memory and time."""

    def fast_forms(self, examples: Examples) -> Stacking | None:
        """Offer the family's fast forms. `stacking` checks what they support."""
        return None

    def stacking(self, examples: Examples) -> Stacking | None:
        """Return the fast forms that support this configuration, or None to train its module.

        A kernel counts only together with a stacked form, which serves wherever it cannot.
        """
        offered = self.fast_forms(examples)
        if offered is None or not _is_supported(self, offered.net.supported):
            return None
        compiled, kernel = (
            form if form and _is_supported(self, form.supported) else None
            for form in (offered.compiled, offered.kernel)
        )
        return replace(offered, compiled=compiled, kernel=kernel)

    def fast_form(
        self, examples: Examples, device: str | torch.device, backend: Backend | None = None
    ) -> FastForm | None:
        """Return what trains this configuration on a device, or None if its plain module does."""
        stacking = self.stacking(examples)
        return stacking.form_for(torch.device(device), backend) if stacking else None

    def idle_keys(self) -> dict[str, str]:
        """Return the keys that have no effect on this configuration, each with the cause.

        A key of which only some values are alike, as `adam` and `adamw` can be, is idle in the
        configurations that have one of those values.
        """
        idle = {
            name: cause
            for name, (values, cause) in _KEYS_OF_INPUTS.items()
            if name in self.values() and not self._changes_inputs(name, *values)
        }
        if not self.features().reads_entities:
            idle["min_confidence"] = "the model reads no entities"
        if not self.weight_decay and self.optimizer in ("adam", "adamw"):
            idle["optimizer"] = "adam and adamw are the same while weight_decay is 0"

        # The scene logits beside the entities are still scaled as the key says.
        scales_by_constants = (
            self.released
            and self._changes_inputs("protocol", "text", "released")
            and getattr(self, "input", None) != PAPERS_UNION
        )
        if scales_by_constants and self.normalize != "none":
            idle["normalize"] = "zscore and pooled are the same under the released protocol"
        return idle

    def _changes_inputs(self, name: str, one: Any, other: Any) -> bool:
        """Say whether two values of a key give the model different inputs."""
        return replace(self, **{name: one}).features() != replace(self, **{name: other}).features()

    def prerequisite(self) -> "Config | None":
        """Return a configuration to train first, with the same seed, for `adopt`."""
        return None

    def adopt(self, module: nn.Module, weights: Weights) -> None:
        """Put the weights of the `prerequisite` into a new module."""
        raise NotImplementedError

    @property
    def confidence_threshold(self) -> float | None:
        """The key `min_confidence`, where it has an effect."""
        if self.min_confidence is None or not self.features().reads_entities:
            return None
        return self.min_confidence

    @property
    def released(self) -> bool:
        """Whether the run follows the authors' released code where it differs from their text."""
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
        """The rows in one forward pass outside training. The last bits of a result depend on it."""
        return 256

    def memory(self, examples: Examples) -> float:
        """Estimate the bytes that training takes."""
        size = self.size(examples)
        images = len(examples.labels)
        batch = min(self.batch_size, images)
        floats = _COPIES_OF_A_WEIGHT * size.weights + batch * size.activations
        return _BYTES_PER_FLOAT * (floats + images * size.inputs)

    def values(self) -> dict[str, Any]:
        """Return every key's value."""
        return {"model": self.model} | {key.name: getattr(self, key.name) for key in fields(self)}


@dataclass(frozen=True)
class DirectConfig(Config):
    """A family with no epochs: a rule, or a model that a solver fits."""

    can_use_gpu = False
    depends_on_seed = False  # It deals the inner folds at most.

    # A class variable is no field, so these families lack the keys, and a spec cannot set them.
    optimizer: ClassVar[Any]  # type: ignore[misc]
    momentum: ClassVar[Any]  # type: ignore[misc]
    schedule: ClassVar[Any]  # type: ignore[misc]
    patience: ClassVar[Any]  # type: ignore[misc]
    monitor: ClassVar[Any]  # type: ignore[misc]
    label_smoothing: ClassVar[Any]  # type: ignore[misc]

    def idle_keys(self) -> dict[str, str]:
        of_epochs = ("lr", "batch_size", "weight_decay", "max_epochs", "protocol")
        return super().idle_keys() | dict.fromkeys(of_epochs, "the model does not train by epochs")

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

    @property
    def reading(self) -> Reading:
        return Reading(self.config.features(), self.config.confidence_threshold, self.fold)


def _is_supported(config: Config, supported: Supported) -> bool:
    for name, default in _original_defaults(type(config)).items():
        if getattr(config, name) not in supported.get(name, (default,)):
            return False
    return True


@cache
def _original_defaults(family: type) -> dict[str, Any]:
    """Return the default of each key, from the class that introduced it.

    That default is what a fast form does if it has never heard of the key. The default of a
    subclass may well be something else.
    """
    defaults: dict[str, Any] = {"activation": Config.activation}
    for ancestor in reversed(family.__mro__):
        if is_dataclass(ancestor):
            for key in fields(ancestor):
                defaults.setdefault(key.name, key.default)
    return defaults
