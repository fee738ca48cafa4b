"""The models of Table 5 that learn nothing: the person rules, the constants and chance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from privtune.models import randomness
from privtune.models.config import DirectConfig, Size, key
from privtune.models.inputs.examples import Examples, Floats, Indices
from privtune.models.inputs.features import Features, needs
from privtune.models.inputs.vectors import KeyFeatures, UnfittedFeatures
from privtune.models.registry import register


class Rule(nn.Module):
    """Maps `[images, 1]` to logits `[images, 2]`.

    Args:
        is_positive: takes each image's one input, and a salt that the run's seed decides.
    """

    salts: Tensor

    def __init__(self, is_positive: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self._is_positive = is_positive
        self.register_buffer("salts", randomness.salts(1))

    def forward(self, x: Tensor) -> Tensor:
        predicted = self._is_positive(x[:, 0], self.salts).long()
        return nn.functional.one_hot(predicted, 2).to(x.dtype)


@dataclass(frozen=True)
class _Baseline(DirectConfig):
    def features(self) -> Features:
        return KeyFeatures()

    def size(self, examples: Examples) -> Size:
        return Size(weights=0, activations=1, cost=1)

    def idle_keys(self) -> dict[str, str]:
        of_learning = ("weighted_loss", "tune_threshold")
        return super().idle_keys() | dict.fromkeys(of_learning, "a baseline learns nothing")


@register("all-private")
@dataclass(frozen=True)
class AllPrivate(_Baseline):
    def build(self, encoder: object) -> nn.Module:
        return Rule(lambda x, _: x.new_ones(len(x)))


@register("all-public")
@dataclass(frozen=True)
class AllPublic(_Baseline):
    def build(self, encoder: object) -> nn.Module:
        return Rule(lambda x, _: x.new_zeros(len(x)))


@register("random")
@dataclass(frozen=True)
class Chance(_Baseline):
    depends_on_seed = True

    def build(self, encoder: object) -> nn.Module:
        return Rule(lambda keys, salts: randomness.uniform(keys, salts) < 0.5)


@register("person-rule")
@dataclass(frozen=True)
class PersonRule(_Baseline):
    """Private if there is a person (PCS2) and, with `max_people: 2`, no crowd (PCS3)."""

    max_people: int | None = key(None, ge=1, le=1_000_000)

    def features(self) -> Features:
        return _PeopleCount()

    def build(self, encoder: object) -> nn.Module:
        most = self.max_people or np.inf
        return Rule(lambda people, _: (people > 0) & (people <= most))


@dataclass(frozen=True)
class _PeopleCount(UnfittedFeatures):
    """The number of people in each image, `[images, 1]`."""

    reads_entities = True

    def lacking(self, examples: Examples) -> str | None:
        return None if self._person_entities(examples) else needs("person category")

    def encode(self, examples: Examples) -> tuple[Floats, Indices]:
        counts = examples.count * np.isin(examples.entity, self._person_entities(examples))
        people = np.bincount(examples.image, counts, len(examples.labels))
        return people.astype(np.float32)[:, None], np.arange(len(people))

    @staticmethod
    def _person_entities(examples: Examples) -> list[int]:
        names = enumerate(examples.entities)
        return [entity for entity, name in names if name.casefold() == "person"]
