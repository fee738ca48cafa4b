"""The base of the families that solve for two classes, and for more by one model for each."""

from abc import abstractmethod
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from privtune.dataset.target import Target
from privtune.models.config import DirectConfig
from privtune.models.inputs.features import Inputs

_TWO_CLASSES = Target.of(("the rest", "this column"))


class OnePerColumn(nn.Module):
    """Maps `[images, ...]` to a target's logits, with a model of two classes for each column.

    Attributes:
        shifts: what is added to each model's margin. It is all that a column gets which no
            training image has, or every one.
    """

    shifts: Tensor

    def __init__(self, models: list[nn.Module], target: Target) -> None:
        super().__init__()
        self.models = nn.ModuleList(models)
        self.register_buffer("shifts", torch.zeros(len(models)))
        self._target = target

    def forward(self, x: Tensor) -> Tensor:
        margins = [_TWO_CLASSES.margins(model(x)) for model in self.models]
        return self._target.logits(torch.stack(margins, dim=1) + self.shifts)


@dataclass(frozen=True)
class OneAgainstRest(DirectConfig):
    @abstractmethod
    def fit_two(self, module: nn.Module, inputs: Inputs, seed: int) -> dict[str, Any]:
        """Do as `fit`, for a module from `build` and two classes."""

    def refusal(self, target: Target) -> None:
        return None

    def build_for(self, encoder: Any, target: Target) -> nn.Module:
        if not target.shape:
            return self.build(encoder)
        return OnePerColumn([self.build(encoder) for _ in target.columns], target)

    def fit(self, module: nn.Module, inputs: Inputs, seed: int) -> dict[str, Any]:
        """Of each choice that the columns make, the commonest value is returned."""
        if not isinstance(module, OnePerColumn):
            return self.fit_two(module, inputs, seed)

        choices: dict[str, Counter[Any]] = {}
        for column, labels in enumerate(inputs.target.indicators(inputs.train.labels).T):
            if labels.min() == labels.max():
                odds = torch.tensor((labels.sum() + 1) / (len(labels) - labels.sum() + 1))
                module.shifts[column] = odds.log()
                continue
            train = replace(inputs.train, labels=labels.copy())
            alone = replace(inputs, train=train, target=_TWO_CLASSES)
            for name, value in self.fit_two(module.models[column], alone, seed).items():
                choices.setdefault(name, Counter())[value] += 1
        return {name: values.most_common(1)[0][0] for name, values in choices.items()}
