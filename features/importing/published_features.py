"""The formats of the authors' files for one image."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from privtune.core.errors import InputError
from privtune.features.dataset import Floats
from privtune.features.importing.archives import Member
from privtune.features.published import COCO_CLASSES

_PRIVACY_NODES = 2
_MAX_COUNT = 10_000
_HALF_LAST_DECIMAL = 5e-7


class Instance(NamedTuple):
    entity: int
    confidence: float
    box: tuple[float, ...] | None


def read_detections(member: Member, min_confidence: float) -> list[Instance]:
    """The files go below the paper's threshold, so it is applied here."""
    content = member.json()
    with _format_of(member, "detections"):
        rows = zip(content["categories"], content["confidence"], content["bboxes"], strict=True)
        found = [_instance(entity, score, tuple(map(float, box))) for entity, score, box in rows]
    return [instance for instance in found if instance.confidence >= min_confidence]


def read_node_features(member: Member) -> list[Instance]:
    """A node has a count and one confidence, which each of its instances gets."""
    nodes, found = member.json(), []
    with _format_of(member, "node features"):
        if len(nodes) != _PRIVACY_NODES + len(COCO_CLASSES):
            raise ValueError(f"it has {len(nodes)} nodes")
        for node in nodes:
            count, confidence = node["node_feature"]
            if not 0 <= count <= _MAX_COUNT or count != int(count):
                raise ValueError(f"a count is {count}")
            if count:
                name, by_id = node.get("node_name"), node["node_id"] - _PRIVACY_NODES
                entity = COCO_CLASSES.index(name) if name in COCO_CLASSES else by_id
                found += [_instance(entity, confidence, None)] * int(count)
    return found


def read_scenes(member: Member) -> tuple[list[str], Floats]:
    """Return the scenes in the order of their names, and their logits.

    The files hold sigmoids to six decimals, so 0 and 1 are clipped before they are inverted.
    """
    lines = [line.rpartition(";") for line in member.text().splitlines()[1:] if line.strip()]
    with _format_of(member, "scenes"):
        rows = sorted(((name, float(value)) for name, _, value in lines), key=lambda row: row[0])
        values = np.array([value for _, value in rows])
        if not rows or not np.all((values >= 0) & (values <= 1)):
            raise ValueError("its values are not between 0 and 1")
    values = values.clip(_HALF_LAST_DECIMAL, 1 - _HALF_LAST_DECIMAL)
    return [name for name, _ in rows], np.log(values / (1 - values)).astype(np.float32)


def _instance(entity: int, confidence: float, box: tuple[float, ...] | None) -> Instance:
    if entity not in range(len(COCO_CLASSES)) or not 0 <= confidence <= 1:
        raise ValueError(f"category {entity} with confidence {confidence}")
    if box is not None and (len(box) != 4 or not all(map(math.isfinite, box))):
        raise ValueError(f"a box is {box}")
    return Instance(int(entity), confidence, box)


@contextmanager
def _format_of(member: Member, what: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{member.where}: not in the published format of {what}: {error}"
        ) from None
