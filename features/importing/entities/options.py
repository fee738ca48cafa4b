"""What the user can say about the sources of entities, where their files do not tell."""

from dataclasses import dataclass
from pathlib import Path

from privtune.core.errors import InputError, suggest

_CLASS_IDS = ("from-0", "from-1", "coco")
_CONFIDENCES = ("none", "before-box", "after-box")


@dataclass(frozen=True)
class EntityOptions:
    """The arguments of `import_tables` that concern `entities`. It documents them."""

    entity_separator: str | None = None
    names: str | Path | None = None
    class_ids: str | None = None
    confidences: str | None = None
    unlisted_empty: bool = False
    add_overlaps: bool = False

    def __post_init__(self) -> None:
        for flag, value, choices in (
            ("--class-ids", self.class_ids, _CLASS_IDS),
            ("--confidences", self.confidences, _CONFIDENCES),
        ):
            if value and value not in choices:
                raise InputError(f"{flag}: {value!r} is unknown. {suggest(str(value), choices)}")

    @property
    def keeps_confidences(self) -> bool:
        return self.confidences != "none"

    def given_flags(self) -> list[str]:
        """Return the flag of each option that the user gave."""
        return [f"--{name.replace('_', '-')}" for name, value in vars(self).items() if value]
