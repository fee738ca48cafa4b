"""What a search can optimise besides its measures, and in which direction."""

from privtune.dataset.measures import measure_of

PARAMETERS = "parameters"
"""The size of the model."""


def direction(name: str) -> int:
    """Return 1 if more is better of a measure or an objective, and -1 if less is."""
    return -1 if name == PARAMETERS else measure_of(name).direction
