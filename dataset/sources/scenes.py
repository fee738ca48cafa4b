"""The logits of a scene classifier, whose classes are spelled in several ways."""

from collections.abc import Sequence
from dataclasses import dataclass

from privtune.dataset.dataset import Dataset
from privtune.dataset.sources.base import MismatchError, Trained, as_the_model_spells
from privtune.dataset.sources.vectors import VectorSource, check_width
from privtune.dataset.spelling import scene_key


@dataclass(frozen=True)
class SceneSource(VectorSource):
    def column_names(self, dataset: Dataset, trained: Trained) -> Sequence[str]:
        # Logits of another set of classes mean something else, so no column may be left out.
        check_width(self.name, dataset, trained.width)

        # The same weights give the same columns, even if an older extraction only numbered them.
        # An import notes the name of a table here.
        made_by = dataset.provenance.get(self.name)
        are_extracted = isinstance(trained.made_by, dict) and isinstance(made_by, dict)
        if made_by and are_extracted and trained.made_by["weights"] == made_by["weights"]:
            return trained.names

        scenes = as_the_model_spells(dataset.scenes, trained.names, scene_key)
        if missing := set(trained.names) - set(scenes):
            unknown = min(set(scenes) - set(trained.names), default="")
            raise MismatchError(
                f"it has no scene {min(missing)!r}, and the model has no {unknown!r}"
            )
        return scenes
