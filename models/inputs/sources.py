"""The sources that a model can read, and the values of the key `input`, which chooses them."""

from dataclasses import dataclass
from typing import Annotated

from privtune.core.errors import suggest

SOURCES = ("entities", "scenes", "tags", "image", "imagenet", "concepts")
"""In the order of their columns."""
ALL = "all"
"""Whichever sources the dataset has."""
BOTH = "both"
"""The spelling of `entities+scenes`, which the ids of stored runs rely on."""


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
            if word in alone:
                raise ValueError(f"{word} cannot be joined with another source. {usage}")
            if word not in (*SOURCES, BOTH):
                hint = suggest(word, (*SOURCES, BOTH, *alone))
                guess = f"{hint} " if hint.endswith("?") else ""
                raise ValueError(f"{word[:60]!r} is no source. {guess}{usage}")

        if BOTH in words:
            words += ["entities", "scenes"]
        joined = "+".join(source for source in SOURCES if source in words)
        return BOTH if joined == "entities+scenes" else joined


Input = Annotated[str, InputWords()]
"""The type of the key `input`."""


def sources_of(input_: Input) -> tuple[str, ...]:
    """Return the sources that a value of `input` names, in order. For `all`, that is every one."""
    spelled = InputWords().spell(input_)
    if spelled == ALL:
        return SOURCES
    return ("entities", "scenes") if spelled == BOTH else tuple(spelled.split("+"))
