"""The entities and tags of a request, against those that a model knows."""

from itertools import compress

from privtune.dataset.dataset import ENTITIES
from privtune.dataset.spelling import clean_name
from privtune.features.importing.tags import clean_tag
from privtune.inference.card import ModelCard
from privtune.inference.serving.rows import Row, shown
from privtune.inference.serving.signature import name_columns, unknown_count


class Vocabulary:
    """The names that a model knows. Each method but `respelled` takes a row that is respelled."""

    def __init__(self, card: ModelCard) -> None:
        self._dataset_entities = frozenset(card.entities)
        self._entity_spellings = {clean_name(name): name for name in card.entities}
        self._reads_only_names = not (card.widths or card.takes_photos)

        # With `top_entities`, a model knows only some of the entities of its training data.
        self._known = {column: frozenset(card.names_read(column)) for column in name_columns(card)}

    def respelled(self, row: Row) -> Row:
        """Return the row with its names as an import spells them, and with each tag once."""
        row = dict(row)
        if ENTITIES in row:
            row[ENTITIES] = [self._respelled_entity(name) for name in row[ENTITIES]]
        for column in self._known.keys() - {ENTITIES}:
            row[column] = sorted({clean_tag(tag) for tag in row[column]} - {""})
        return row

    def without_unknown_entities(self, row: Row) -> Row:
        """Leave out the entities that the training data does not have, with their confidences.

        A model that takes an image's surest entities would otherwise give them a place.
        """
        if row.keys() & {"boxes", "relations"}:
            # Relations name objects by their places. A graph leaves unknown objects out itself.
            return row
        is_known = [name in self._dataset_entities for name in row.get(ENTITIES, [])]
        columns = row.keys() & {ENTITIES, "confidences"}
        return row | {column: list(compress(row[column], is_known)) for column in columns}

    def unknown_counts(self, row: Row) -> dict[str, int]:
        """Return the cells of an answer that count the row's unknown entities and tags."""
        return {
            unknown_count(column): sum(name not in known for name in row[column])
            for column, known in self._known.items()
        }

    def warning(self, row: Row) -> str | None:
        """Say so if the row has names, and yet its answer rests on nothing that the model knows."""
        given = [column for column in self._known if row[column]]
        has_known_name = any(self._known[column].intersection(row[column]) for column in given)
        if not given or has_known_name or not self._reads_only_names:
            return None
        return (
            f"The model knows none of the image's {' or '.join(given)}, such as "
            f"{shown(row[given[0]][0])}. This is its answer for an empty image."
        )

    def _respelled_entity(self, name: str) -> str:
        if name in self._dataset_entities:
            return name
        return self._entity_spellings.get(clean_name(name), name)
