"""A linear SVM on any sources, or on their top tags (Appendices B.1 and B.2)."""

import itertools
import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, cast

import numpy as np
import torch
from torch import nn

from privtune.dataset.partition import INNER_FOLDS, draw_inner_folds
from privtune.models.config import Size, key
from privtune.models.families.one_against_rest import OneAgainstRest
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Inputs, Normalization, Split
from privtune.models.inputs.fused import ConcatFeatures, ObjectTagFeatures
from privtune.models.inputs.input_key import ALL, PAPERS_UNION, InputWords
from privtune.models.inputs.joint import FlatEncoder, FlatFeatures, flat_features
from privtune.models.inputs.nodes import NodeFeatures
from privtune.models.inputs.tables import rows_as_matrix
from privtune.models.inputs.vectors import LogitFeatures
from privtune.models.networks.hyperplane import Hyperplane
from privtune.models.registry import register
from privtune.models.solvers.regression import solving

C_GRID = (0.1, 0.5, 1, 1.5, 2, 5, 10, 100, 1000)
WIDE_C_GRID = (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 10)
"""For the inputs that the paper's SVMs do not have. Thousands of tags overfit at any of its Cs."""
CONCAT = "concat"
TOP_TAG_SOURCES = {"scene_tags": ("scenes",), "image_tags": ("imagenet", "scenes")}
"""The inputs that are a 1 for each of the `top_k` highest logits of some sources."""
_MAX_CENTRED_FLOATS = 2**24
"""A larger table of z-scored entities stays sparse, so the solver sees it without its centring."""


@register("svm")
@dataclass(frozen=True)
class SVM(OneAgainstRest):
    normalize: Normalization = "none"
    input: Annotated[str, InputWords((*TOP_TAG_SOURCES, CONCAT))] = "scenes"
    top_k: int = key(10, ge=1, le=1_000_000)
    c: float | None = key(None, gt=0)
    """Without one, it is cross-validated."""
    class_weights: Literal["search", "balanced", "none"] = "search"

    def features(self) -> FlatFeatures:
        if self.input in TOP_TAG_SOURCES:
            return LogitFeatures(TOP_TAG_SOURCES[self.input], self.normalize, self.top_k)
        if self.input == CONCAT:
            objects = ObjectTagFeatures(False, self.normalize, self.top_entities, top_k=self.top_k)
            return ConcatFeatures.of(objects)
        return flat_features(self.input, NodeFeatures(False, self.normalize, self.top_entities))

    def build(self, encoder: FlatEncoder) -> nn.Module:
        return Hyperplane(math.prod(encoder.shape))

    def size(self, examples: Examples) -> Size:
        features = self.features()
        width = features.width(examples)
        stored = width * features.stored_share(examples)
        candidates = len(self._candidates())
        fits = candidates * INNER_FOLDS if candidates > 1 else 1
        return Size(
            width, activations=0, cost=100 * stored * fits * examples.columns, inputs=8 * stored
        )

    def idle_keys(self) -> dict[str, str]:
        idle = super().idle_keys()
        if self.input not in (*TOP_TAG_SOURCES, CONCAT):
            idle["top_k"] = f"only the inputs {', '.join(TOP_TAG_SOURCES)} and {CONCAT} use it"
        if self.weighted_loss:
            idle["class_weights"] = "`weighted_loss: true` always balances the classes"
        if self.class_weights == "balanced":
            idle["weighted_loss"] = "`class_weights: balanced` always balances the classes"
        return idle

    def fit_two(self, module: nn.Module, inputs: Inputs, seed: int) -> dict[str, Any]:
        """Choose what the keys leave open by cross-validation within the training split."""
        from sklearn.model_selection import GridSearchCV
        from sklearn.svm import LinearSVC

        labels = inputs.train.labels
        x, base = rows_as_matrix(inputs.rows, inputs.train.rows)
        if base.any() and math.prod(x.shape) <= _MAX_CENTRED_FLOATS:
            # The solver penalises its intercept, so it finds another boundary for shifted rows.
            x = np.reshape(inputs.rows[inputs.train.rows], x.shape).astype(np.float64)
            base = np.zeros_like(base)
        svm = LinearSVC(random_state=seed)
        candidates = self._candidates()
        chosen = candidates[0]
        folds = _inner_folds(inputs.train, seed) if len(candidates) > 1 else None

        with solving():
            if folds:
                grid = [{name: [value] for name, value in point.items()} for point in candidates]
                search = GridSearchCV(svm, grid, scoring="balanced_accuracy", cv=folds, refit=False)
                chosen = search.fit(x, labels).best_params_
            svm.set_params(**chosen).fit(x, labels)

        normal = svm.coef_[0]
        offset = svm.intercept_ - base @ normal
        module.load_state_dict(
            {"normal": torch.from_numpy(normal), "offset": torch.from_numpy(offset)}
        )

        settled = {"c": chosen["C"], "class_weights": chosen["class_weight"] or "none"}
        if self.input in (ALL, CONCAT):
            settled["sources"] = "+".join(cast(FlatEncoder, inputs.encoder).columns)
        return settled

    def _candidates(self) -> list[dict[str, Any]]:
        """Return the settings of `LinearSVC` that the keys allow."""
        wanted = "balanced" if self.weighted_loss else self.class_weights
        weights = {"search": (None, "balanced"), "balanced": ("balanced",), "none": (None,)}[wanted]
        is_the_papers = self.input in ("entities", "scenes", PAPERS_UNION, *TOP_TAG_SOURCES)
        grid = C_GRID if is_the_papers else WIDE_C_GRID
        points = itertools.product((self.c,) if self.c else grid, weights)
        return [{"C": c, "class_weight": weight} for c, weight in points]


def _inner_folds(training: Split, seed: int) -> Any:
    """Return scikit-learn's splitter for the training images, or None if none can be held out."""
    from sklearn.model_selection import PredefinedSplit, StratifiedKFold

    if training.groups is not None:
        # An image's twin in another fold would reward the C that memorises.
        fold_of = draw_inner_folds(training.labels, training.groups, seed)
        return PredefinedSplit(fold_of) if fold_of.any() else None
    count = min(INNER_FOLDS, np.bincount(training.labels).min())
    return StratifiedKFold(count, shuffle=True, random_state=seed) if count > 1 else None
