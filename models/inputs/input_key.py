"""The values of the key `input`, which chooses the sources that a model reads."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations
from typing import Annotated

from privtune.core.errors import suggest
from privtune.dataset.dataset import ENTITIES, SCENES
from privtune.dataset.sources import SOURCES

ALL = "all"
"""Whichever sources the dataset has."""
UNIONS = "unions"
"""In a spec, it stands for a choice for each of `every_union`."""
PAPERS_SOURCES = frozenset({ENTITIES, SCENES})
PAPERS_UNION = "entities+scenes"


@dataclass(frozen=True)
class InputWords:
    """Marks a key as one that names sources. A family can allow more words, which stand alone:

    `input: Annotated[str, InputWords(("scene_tags",))] = "scenes"`
    """

    further: tuple[str, ...] = ()

    def spell(self, text: str) -> str:
        """Return the one spelling of a value: ` Tags + entities` is `entities+tags`.

        Raises:
            ValueError: with the cause, and what to write.
        """
        words = [word.strip().casefold() for word in text.split("+")]
        alone = (ALL, *self.further)
        if len(words) == 1 and words[0] in alone:
            return words[0]

        usage = (
            f"Write one of {', '.join(SOURCES)}, several joined by + as in entities+tags, or "
            f"{' or '.join(alone)}."
        )
        for word in words:
            if not word:
                raise ValueError(f"the name of a source is missing. {usage}")
            if word == "both":
                raise ValueError(f"write {PAPERS_UNION} for it. Stored runs are not trained again.")
            if word in (*alone, UNIONS):
                raise ValueError(f"{word} cannot be joined with another source. {usage}")
            if word not in SOURCES:
                hint = suggest(word, (*SOURCES, UNIONS, *alone))
                guess = f"{hint} " if hint.endswith("?") else ""
                raise ValueError(f"{word[:60]!r} is no source. {guess}{usage}")

        return "+".join(source for source in SOURCES if source in words)


Input = Annotated[str, InputWords()]
"""The type of the key `input`."""


def sources_of(input_: Input) -> tuple[str, ...]:
    """Return the sources that a value of `input` names, in order. For `all`, that is every one."""
    spelled = InputWords().spell(input_)
    return tuple(SOURCES) if spelled == ALL else tuple(spelled.split("+"))


def every_union(sources: Collection[str]) -> list[str]:
    """Return each source and each combination of them, the smallest first."""
    sizes = range(1, len(sources) + 1)
    return ["+".join(union) for size in sizes for union in combinations(sources, size)]
