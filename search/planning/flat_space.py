"""A space as one box, for the samplers that take no conditional parameters."""

from collections.abc import Mapping
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution


class FlatSpace:
    """Every trial has every parameter of every block, and a configuration takes those that it has.

    A list of numbers becomes the positions in it, by size, so that neighbours count as near.

    Args:
        needs_numbers: whether every other list becomes positions too.
    """

    def __init__(self, natural: Mapping[str, BaseDistribution], needs_numbers: bool) -> None:
        self._lists: dict[str, list[Any]] = {}
        self.distributions = {name: one for name, one in natural.items() if not one.single()}
        for name, one in self.distributions.items():
            if isinstance(one, CategoricalDistribution):
                choices: list[Any] = list(one.choices)
                are_numbers = all(type(choice) in (int, float) for choice in choices)
                if are_numbers or needs_numbers:
                    self._lists[name] = sorted(choices) if are_numbers else choices
                    self.distributions[name] = IntDistribution(0, len(choices) - 1)

    def natural(self, drawn: Mapping[str, Any]) -> dict[str, Any]:
        """Return a trial's parameters as the space writes them."""
        return {
            name: self._lists[name][value] if name in self._lists else value
            for name, value in drawn.items()
        }

    def flat(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Undo `natural`. A parameter that a configuration lacks is put in the middle."""
        flat = {name: _middle(one) for name, one in self.distributions.items()}
        for name in flat.keys() & params.keys():
            value = params[name]
            flat[name] = self._lists[name].index(value) if name in self._lists else value
        return flat


def _middle(distribution: Any) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[0]
    low, high, step = distribution.low, distribution.high, distribution.step
    middle = (low * high) ** 0.5 if distribution.log else (low + high) / 2
    return low + step * round((middle - low) / step) if step else middle
