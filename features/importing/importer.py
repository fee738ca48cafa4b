"""A dataset from a user's label, entity, tag and scene tables."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from privtune.core.errors import InputError, suggest
from privtune.core.storage import shown, writable
from privtune.dataset.assignments import Assignments
from privtune.dataset.dataset import ENTITIES, SCENES, TAGS, Dataset
from privtune.dataset.digests import only_adds_images
from privtune.dataset.sources import SOURCES
from privtune.dataset.store import (
    MANIFEST,
    load_dataset,
    occupied_error,
    previous_assignments,
    replace_dataset,
    write_once,
)
from privtune.features.importing.class_choice import ClassChoice, ClassNames
from privtune.features.importing.entities.options import EntityOptions
from privtune.features.importing.label_copies import refuse_label_copies
from privtune.features.importing.labels import Labelling, encode_labels, read_labels
from privtune.features.importing.relations import read_relations
from privtune.features.importing.score_table import read_score_table
from privtune.features.importing.splitting import divide_images, with_assignments
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import (
    Frame,
    TableSource,
    separator_option,
    table_source,
)
from privtune.features.importing.tags import read_tags

if TYPE_CHECKING:
    import pandas as pd

_NAME_WITHOUT_FOLDER = "imported"

_log = logging.getLogger("privtune")


def import_tables(
    labels: "str | Path | pd.DataFrame",
    *,
    out: str | Path | None = None,
    entities: "str | Path | pd.DataFrame | Sequence[str | Path | pd.DataFrame] | None" = None,
    entity_separator: str | None = None,
    relations: "str | Path | pd.DataFrame | None" = None,
    scenes: "str | Path | pd.DataFrame | None" = None,
    tags: "str | Path | pd.DataFrame | None" = None,
    tag_separator: str | None = None,
    sources: "Mapping[str, str | Path | pd.DataFrame] | None" = None,
    positive: str | float | None = None,
    classes: ClassNames | None = None,
    multi_label: bool = False,
    names: str | Path | None = None,
    class_ids: str | None = None,
    confidences: str | None = None,
    unlisted_empty: bool = False,
    add_overlaps: bool = False,
    columns: Mapping[str, str | None] | None = None,
) -> Dataset:
    """Make a dataset from tables, each of which is a file or a pandas data frame.

    Args:
        labels: a table of `image`, `label` and, optionally, `split`, `group` and `fold`.
        out: the folder to write the dataset to. Without one, it is only returned.
        entities: a table of `image`, `entity` and, optionally, `confidence`, with a row per
            detected instance or a list in a cell. An image with no row has no entities. Also COCO
            JSON, the folder of a COCO, YOLO or Pascal VOC export, or a list of all these to join.
        entity_separator: as `tag_separator`, for a table of entities.
        relations: a table of `image`, `subject`, `object` and, optionally, `relation` and `weight`.
            Subject and object are values of the column `instance` in `entities`.
        scenes: a table of `image` and a numeric column per scene, with a row per image.
        tags: a table of `image` and the tags that people gave it, with a row per tag, a list in a
            cell or a column per tag. An image with no row has no tags.
        tag_separator: what stands between the tags in a cell: `space`, `comma`, `semicolon`,
            `bar`, `tab`, `newline`, `hashtag`, `brackets`, one character, or `none` if a cell is
            one tag. By default it is decided from the table, and the logger `privtune` says how.
        sources: a table for each further source, by its name. That of a `VectorSource` is like
            `scenes`, and that of a `WordSource` is like `tags`, with the same `tag_separator`.
        positive: the class whose recall matters. The default is `private`.
        classes: the classes in their order, if there are more than two. Of two, the second is the
            positive one.
        multi_label: whether an image can have any number of labels. `labels` then has a column of
            0 and 1 for each label, or a list of them in a cell.
        names: the file with the class names for `entities`, or `coco`.
        class_ids: how a detector's JSON results count the classes in `names`: `from-0`, `from-1`
            or `coco`. It is needed only if the results do not tell.
        confidences: `none` to store no confidences. For YOLO's label files, `before-box` or
            `after-box` says where a line has its confidence.
        unlisted_empty: whether nothing was found in the images that an export does not list.
        add_overlaps: whether two of `entities` mean different objects, where both have the same
            entity in the same image.
        columns: the headers that stand for `image`, `label`, `split`, `group`, `fold`,
            `entity`, `confidence` or `tag`.
    """
    label_source = table_source(labels, "labels")
    entity_sources = _entity_sources(entities)
    tables = _source_tables({SCENES: scenes, TAGS: tags}, sources or {})
    if tag_separator and not any(SOURCES[name].holds_text for name in tables):
        option = separator_option(label_source, "tag")
        raise InputError(f"{option}: there is no table of tags to split.")
    choice = ClassChoice.of(positive, classes, multi_label)

    headers = Columns(columns)
    labelling = read_labels(label_source, headers, choice)
    encoded = encode_labels(labelling)
    positions = {image: position for position, image in enumerate(encoded.images)}

    # The readers of COCO need pydantic, which is slow to load.
    from privtune.features.importing.entities.instances import read_entities, warn_of_case_clashes

    options = EntityOptions(
        entity_separator, names, class_ids, confidences, unlisted_empty, add_overlaps
    )
    found = read_entities(entity_sources, encoded.images, headers, options)
    related = None
    if relation_source := _optional_source(relations, "relations"):
        related = read_relations(relation_source, encoded.images, found.instances, headers)

    vectors, words = {}, {}
    for name, table in tables.items():
        if SOURCES[name].holds_text:
            words[name] = read_tags(table, encoded.images, headers, tag_separator)
            if not words[name].names:
                raise InputError(f"{table}: holds no {SOURCES[name].singular} of a labelled image.")
        else:
            vectors[name] = read_score_table(table, positions, headers)

    files = {"labels": [label_source], ENTITIES: entity_sources}
    files["relations"] = [relation_source] if relation_source else []
    files |= {name: [table] for name, table in tables.items()}
    headers.check_all_found([source for given in files.values() for source in given])
    origins = {role: ", ".join(map(_origin, given)) for role, given in files.items() if given}

    plain = Dataset(
        name=_NAME_WITHOUT_FOLDER if out is None else Path(out).resolve().name,
        **vars(encoded),
        entities=found.names,
        detections=found.detections,
        sizes=found.sizes,
        relations=related,
        vectors=vectors,
        words=words,
        provenance={"source": "import"} | origins,
    )
    refuse_label_copies(plain, files)
    if out is None:
        dataset = _divided(plain, labelling, earlier=None)
    else:
        with writable(out, "import", MANIFEST) as (folder, _):
            dataset = _write_or_grow(plain, labelling, folder, out)
    warn_of_case_clashes(entity_sources, found.names)
    return dataset


def _source_tables(
    own_arguments: Mapping[str, object], further: Mapping[str, object]
) -> dict[str, TableSource]:
    """Return the table of each source but the entities, by the source's name."""
    importable = [
        name
        for name, source in SOURCES.items()
        if name not in (ENTITIES, *own_arguments) and not source.needs_photos
    ]
    for name in further:
        if name in importable:
            continue
        if name in SOURCES:
            supplier = SOURCES[name].command
            raise InputError(f"The source {name} is one of privtune's own. Use {supplier}.")
        hint = f" {suggest(name, importable)}" if importable else ""
        raise InputError(f"No installed package adds the source {name!r}.{hint}")

    tables = {name: _optional_source(given, name) for name, given in own_arguments.items()}
    tables |= {name: table_source(given, f"sources[{name!r}]") for name, given in further.items()}
    return {name: table for name, table in tables.items() if table}


def _optional_source(given: object, argument: str) -> TableSource | None:
    is_absent = given is None or (isinstance(given, str) and not given)
    return None if is_absent else table_source(given, argument)


def _divided(plain: Dataset, labelling: Labelling, earlier: Assignments | None) -> Dataset:
    division = divide_images(labelling, {}, earlier)
    return with_assignments(replace(plain, **vars(division)), earlier)


def _write_or_grow(plain: Dataset, labelling: Labelling, folder: Path, out: str | Path) -> Dataset:
    """Write a new dataset, or add images to an imported one. Nothing in the folder is lost."""
    previous = load_dataset(folder) if (folder / MANIFEST).is_file() else None
    if previous is None or previous.provenance.get("source") != "import":
        dataset = _divided(plain, labelling, earlier=None)
        write_once(dataset, folder, out)
        return dataset

    dataset = _divided(plain, labelling, previous_assignments(folder, previous))
    if _only_adds_boxes(previous, dataset):
        _log.info(
            "%s: was imported without boxes, and stays so. A new --out gets them.", shown(out)
        )
        return previous
    if only_adds_images(previous, dataset):
        replace_dataset(dataset, folder)
    elif dataset.fingerprint != previous.fingerprint:
        raise occupied_error(Path(out))
    return dataset


def _only_adds_boxes(previous: Dataset, dataset: Dataset) -> bool:
    """Formats 1 and 2 stored no imported box. Their searches need the dataset as it is."""
    if dataset.detections.box is None:
        return False
    without_boxes = replace(dataset, detections=replace(dataset.detections, box=None))
    return without_boxes.fingerprint == previous.fingerprint


def _entity_sources(given: object) -> list[TableSource]:
    if isinstance(given, list | tuple):
        return [table_source(item, f"entities[{number}]") for number, item in enumerate(given)]
    source = _optional_source(given, "entities")
    return [source] if source else []


def _origin(source: TableSource) -> str:
    return "data frame" if isinstance(source, Frame) else source.name
