"""The objects that a detector has found. They are also the nodes of the graph models."""

from dataclasses import dataclass, replace

from privtune.dataset.dataset import Dataset
from privtune.dataset.sources.base import Source, Trained, as_the_model_spells
from privtune.dataset.spelling import clean_name


@dataclass(frozen=True)
class EntitySource(Source):
    """It lies in `Dataset.detections`. A family's keys say how it is fitted: see `NodeFeatures`."""

    holds_text = True

    def is_in(self, dataset: Dataset) -> bool:
        return bool(dataset.entities)

    def matched(self, dataset: Dataset, trained: Trained) -> Dataset:
        # A stored name can have a no-break space, which an import replaces.
        entities = as_the_model_spells(dataset.entities, trained.names, clean_name)
        return replace(dataset, entities=entities)
