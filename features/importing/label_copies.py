"""Finding the labels among the features of a new dataset, where no header gave them away."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from privtune.core.errors import InputError
from privtune.dataset.dataset import Dataset
from privtune.dataset.spelling import class_key

_MIN_IMAGES = 30
"""With fewer images, a column's scores of 0 and 1 might equal the labels by chance."""


def refuse_label_copies(dataset: Dataset, sources: Mapping[str, Sequence[object]]) -> None:
    """Refuse features from which a model would read each image's label.

    Args:
        sources: the files of each source, for the message.
    """

    def refusal(role: str, names: Sequence[str]) -> InputError:
        return InputError(
            f"{', '.join(map(str, sources[role]))}: the labels are among the {role}, as "
            f"{' and '.join(map(repr, names))}, so a model would read the answer. Take them out."
        )

    found = dataset.detections
    if names := _copied_classes(dataset, dataset.entities, found.image, found.entity):
        raise refusal("entities", names)
    for source, tagging in dataset.words.items():
        if names := _copied_classes(dataset, tagging.names, tagging.image, tagging.tag):
            raise refusal(source, names)

    if len(dataset.images) < _MIN_IMAGES:
        return
    for source, vectors in dataset.vectors.items():
        for name, scores in zip(vectors.names, vectors.array().T, strict=True):
            if np.array_equal(scores, dataset.labels) or np.array_equal(scores, 1 - dataset.labels):
                raise refusal(source, [name])


def _copied_classes(
    dataset: Dataset, vocabulary: Sequence[str], image: NDArray[np.int32], item: NDArray[np.int32]
) -> list[str]:
    """Return the names of the classes, if each is an item of just the images of that class."""
    positions = {class_key(name): position for position, name in enumerate(vocabulary)}
    names = []
    for label, name in enumerate(dataset.classes or ()):
        position = positions.get(class_key(name), -1)
        images_with_item = np.unique(image[item == position])
        if not np.array_equal(images_with_item, np.flatnonzero(dataset.labels == label)):
            return []
        names.append(vocabulary[position])
    return names
