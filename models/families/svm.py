"""A linear SVM on logits, tags or entities (Appendix B.2)."""

import itertools
import math
import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from privtune.models.config import DirectConfig, Size, key
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Inputs, Normalization
from privtune.models.inputs.joint import FlatEncoder, FlatFeatures, flat_features
from privtune.models.inputs.nodes import NodeFeatures
from privtune.models.inputs.vectors import LogitFeatures
from privtune.models.networks.direct import Hyperplane
from privtune.models.registry import register

C_GRID = (0.1, 0.5, 1, 1.5, 2, 5, 10, 100, 1000)
FOLDS = 5


@register("svm")
@dataclass(frozen=True)
class SVM(DirectConfig):
    normalize: Normalization = "none"
    input: Literal["scenes", "scene_tags", "image_tags", "entities", "both"] = "scenes"
    top_k: int = key(10, ge=1, le=1_000_000)
    c: float | None = key(None, gt=0)
    """Without one, it is cross-validated."""
    class_weights: Literal["search", "balanced", "none"] = "search"

    def features(self) -> FlatFeatures:
        if self.input in ("entities", "both"):
            return flat_features(self.input, NodeFeatures(False, self.normalize, self.top_entities))
        names = ("imagenet", "scenes") if self.input == "image_tags" else ("scenes",)
        tags = None if self.input == "scenes" else self.top_k
        return LogitFeatures(names, self.normalize, tags)

    def build(self, encoder: FlatEncoder) -> nn.Module:
        return Hyperplane(math.prod(encoder.shape))

    def size(self, examples: Examples) -> Size:
        width = self.features().width(examples)
        candidates = len(self._candidates())
        fits = candidates * FOLDS if candidates > 1 else 1
        return Size(width, activations=0, cost=100 * width * fits, inputs=8 * width)

    def fit(self, module: nn.Module, inputs: Inputs, seed: int) -> dict[str, Any]:
        """Choose what the keys leave open by cross-validation within the training split."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.model_selection import GridSearchCV, StratifiedKFold
        from sklearn.svm import LinearSVC
        from threadpoolctl import threadpool_limits

        labels = inputs.train.labels
        x = np.reshape(inputs.rows[inputs.train.rows], (len(labels), -1)).astype(np.float64)
        svm = LinearSVC(random_state=seed)
        candidates = self._candidates()
        chosen = candidates[0]
        folds = min(FOLDS, np.bincount(labels).min())

        with warnings.catch_warnings(), threadpool_limits(1):
            warnings.simplefilter("ignore", ConvergenceWarning)  # the largest Cs may not settle
            if len(candidates) > 1 and folds > 1:
                grid = [{name: [value] for name, value in point.items()} for point in candidates]
                splits = StratifiedKFold(folds, shuffle=True, random_state=seed)
                search = GridSearchCV(
                    svm, grid, scoring="balanced_accuracy", cv=splits, refit=False
                )
                chosen = search.fit(x, labels).best_params_
            svm.set_params(**chosen).fit(x, labels)

        module.load_state_dict(
            {"normal": torch.from_numpy(svm.coef_[0]), "offset": torch.from_numpy(svm.intercept_)}
        )
        return {"c": chosen["C"], "class_weights": chosen["class_weight"] or "none"}

    def _candidates(self) -> list[dict[str, Any]]:
        """Return the settings of `LinearSVC` that the keys allow."""
        wanted = "balanced" if self.weighted_loss else self.class_weights
        weights = {"search": (None, "balanced"), "balanced": ("balanced",), "none": (None,)}[wanted]
        points = itertools.product((self.c,) if self.c else C_GRID, weights)
        return [{"C": c, "class_weight": weight} for c, weight in points]
