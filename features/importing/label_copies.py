"""Finding the labels among the features of a new dataset, where no header gave them away."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from privtune.core.errors import InputError
from privtune.dataset.dataset import Dataset
from privtune.dataset.spelling import class_key

_MIN_IMAGES = 30
"""With fewer images, a column's scores of 0 and 1 might equal the labels by chance."""
_MIN_MEMBERS = 3
"""The same holds for a label that fewer images have, or lack."""


def refuse_label_copies(dataset: Dataset, sources: Mapping[str, Sequence[object]]) -> None:
    """Refuse features from which a model would read each image's label.

    Args:
        sources: the files of each source, for the message.
    """

    def refusal(role: str, names: Sequence[str]) -> InputError:
        return InputError(
            f"{', '.join(map(str, sources[role]))}: the labels are among the {role}, as "
            f"{' and '.join(map(repr, names[:3]))}, so a model would read the answer. "
            "Take them out."
        )

    assert dataset.target, "an import has labels"
    members = dataset.target.members(dataset.labels).T
    found = dataset.detections
    if names := _copied_classes(dataset, members, dataset.entities, found.image, found.entity):
        raise refusal("entities", names)
    for source, tagging in dataset.words.items():
        if names := _copied_classes(dataset, members, tagging.names, tagging.image, tagging.tag):
            raise refusal(source, names)

    if len(dataset.images) < _MIN_IMAGES:
        return
    sizes = members.sum(axis=1)
    telling = members[np.minimum(sizes, len(dataset.images) - sizes) >= _MIN_MEMBERS]
    # The last one is the classes' own numbers, such as a level of risk.
    copies = {row.astype(np.float32).tobytes() for row in (*telling, *~telling, dataset.labels)}
    for source, vectors in dataset.vectors.items():
        for name, scores in zip(vectors.names, vectors.array().T, strict=True):
            # Adding 0 turns -0 into 0.
            if (scores + 0).tobytes() in copies:
                raise refusal(source, [name])


def _copied_classes(
    dataset: Dataset,
    members: NDArray[np.bool_],
    vocabulary: Sequence[str],
    image: NDArray[np.int32],
    item: NDArray[np.int32],
) -> list[str]:
    """Return the items that are named after a class and mark just its images, if they are copies.

    One such item may be a detector that is right. So may a few, if they mark only a few images.

    Args:
        members: `[classes, images]`.
    """
    positions = {class_key(name): position for position, name in enumerate(vocabulary)}
    names = []
    marked = 0
    for name, of_class in zip(dataset.classes or (), members, strict=True):
        position = positions.get(class_key(name), -1)
        images_with_item = np.unique(image[item == position])
        if position >= 0 and np.array_equal(images_with_item, np.flatnonzero(of_class)):
            names.append(vocabulary[position])
            marked += len(images_with_item)

    has_all = len(names) == members.any(axis=1).sum()
    return names if has_all or (len(names) > 1 and marked >= _MIN_IMAGES) else []
