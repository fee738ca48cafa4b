"""Reading the files of features and tags that the paper's authors published."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from privtune.core.errors import InputError
from privtune.core.words import counted
from privtune.dataset.dataset import Floats
from privtune.features.importing.archives import Member
from privtune.features.published import COCO_CLASSES

log = logging.getLogger("privtune")

_CLASS_NODES = 2
"""The authors' graph starts with a node for public and one for private. The objects follow."""
_MAX_COUNT = 10_000
_HALF_LAST_DECIMAL = 5e-7


class Instance(NamedTuple):
    """One detected object."""

    entity: int
    """The position in `COCO_CLASSES`."""
    confidence: float
    box: tuple[float, ...] | None


def read_detections(member: Member, min_confidence: float) -> list[Instance]:
    """Return the detections with at least `min_confidence`.

    The files also hold detections below the paper's threshold.
    """
    content = member.json()
    with _expecting_format(member, "detections"):
        rows = zip(content["categories"], content["confidence"], content["bboxes"], strict=True)
        instances = [
            _checked_instance(entity, confidence, tuple(map(float, box)))
            for entity, confidence, box in rows
        ]
    return [instance for instance in instances if instance.confidence >= min_confidence]


def read_node_features(member: Member) -> list[Instance]:
    """Return the instances that a graph's nodes count. Those of one node share its confidence.

    A file may list all the nodes or only some. As for the authors, a node is known by its id.
    """
    nodes = member.json()
    instances = []
    with _expecting_format(member, "node features"):
        if not isinstance(nodes, list):
            raise ValueError("it is not a list of nodes")
        features_by_id = {node["node_id"]: node["node_feature"] for node in nodes}
        for node_id, feature in features_by_id.items():
            if node_id in range(_CLASS_NODES):
                continue
            count, confidence = feature
            if not 0 <= count <= _MAX_COUNT or count != int(count):
                raise ValueError(f"a count is {count}")
            if count:
                instance = _checked_instance(node_id - _CLASS_NODES, confidence, None)
                instances += [instance] * int(count)
    return instances


def read_scenes(member: Member) -> tuple[list[str], Floats]:
    """Return the sorted names of the scenes, and their logits."""
    lines_below_header = member.text().splitlines()[1:]
    rows = [line.rpartition(";") for line in lines_below_header if line.strip()]
    with _expecting_format(member, "scenes"):
        scenes = [(name, float(sigmoid)) for name, _, sigmoid in rows]
        scenes.sort(key=lambda scene: scene[0])
        sigmoids = np.array([sigmoid for _, sigmoid in scenes])
        if not scenes or not np.all((sigmoids >= 0) & (sigmoids <= 1)):
            raise ValueError("its values are not between 0 and 1")

    # The files round to six decimals, so they hold 0 and 1, whose logits would be infinite.
    sigmoids = sigmoids.clip(_HALF_LAST_DECIMAL, 1 - _HALF_LAST_DECIMAL)
    logits = np.log(sigmoids / (1 - sigmoids))
    return [name for name, _ in scenes], logits.astype(np.float32)


def _checked_instance(entity: int, confidence: float, box: tuple[float, ...] | None) -> Instance:
    if entity not in range(len(COCO_CLASSES)) or not 0 <= confidence <= 1:
        raise ValueError(f"category {entity} with confidence {confidence}")
    if box is not None and (len(box) != 4 or not all(map(math.isfinite, box))):
        raise ValueError(f"a box is {box}")
    return Instance(int(entity), confidence, box)


@contextmanager
def _expecting_format(member: Member, kind: str) -> Iterator[None]:
    """Turn what goes wrong while a file is parsed into one error that names the file."""
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{member.where}: not in the published format of {kind}: {error}"
        ) from None


def read_user_tags(member: Member) -> Iterator[tuple[str, list[str]]]:
    """Yield each photo's id and its tags.

    The file has no header. Its columns are a row number, the label, the id, and the tags joined by
    spaces. The label only confirms the layout: it must never reach the features.
    """
    odd_lines = []
    # `splitlines` would also break at characters that can be part of a tag.
    for number, line in enumerate(member.text().split("\n"), 1):
        match line.rstrip().split("\t"):
            case [""]:
                continue
            case [_, "0" | "1", image, *cells]:
                tags = " ".join(cells)
                if tags.startswith('"') and tags.endswith('"'):
                    tags = tags[1:-1].replace('""', '"')
                yield PurePosixPath(image.strip()).stem, tags.split()
            case _:
                odd_lines.append(number)
    if odd_lines:
        log.warning(
            "%s: left out %s not in the published format, such as line %d.",
            member.where,
            counted(len(odd_lines), "line"),
            odd_lines[0],
        )
