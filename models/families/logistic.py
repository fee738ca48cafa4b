"""Logistic regression, alone or one for each source under a gate (GMMF) or a vote (DMFP)."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from privtune.dataset.partition import INNER_FOLDS, draw_inner_folds
from privtune.models.config import Size, key
from privtune.models.families.one_against_rest import OneAgainstRest
from privtune.models.inputs.examples import Examples, Indices
from privtune.models.inputs.features import Inputs, Normalization
from privtune.models.inputs.fused import ExpertFeatures
from privtune.models.inputs.input_key import Input
from privtune.models.inputs.joint import FlatEncoder, JointEncoder, flat_features
from privtune.models.inputs.nodes import NodeFeatures
from privtune.models.inputs.tables import rows_as_matrix
from privtune.models.networks.fusion import (
    EMBEDDING_WIDTH,
    CompetenceFusion,
    GatedFusion,
    LateFusion,
)
from privtune.models.networks.hyperplane import Hyperplane
from privtune.models.registry import register
from privtune.models.solvers import fusion, regression
from privtune.models.solvers.regression import Doubles, Matrix

_USUAL_CANDIDATES = 6
"""About how many values of C are tried before the held-out loss has risen."""


@dataclass(frozen=True, eq=False)
class _TrainingSet:
    """The training images' rows, which are `matrix + base`, and the fold that holds each out."""

    matrix: Matrix
    base: Doubles
    columns: dict[str, slice]
    labels: regression.Labels
    fold_of: Indices

    @classmethod
    def of(cls, inputs: Inputs, seed: int) -> "_TrainingSet":
        encoder = inputs.encoder
        assert isinstance(encoder, JointEncoder)
        labels = inputs.train.labels
        fold_of = draw_inner_folds(labels, inputs.train.groups, seed)
        matrix, base = rows_as_matrix(inputs.rows, inputs.train.rows)
        return cls(matrix, base, encoder.columns, labels, fold_of)


@dataclass(frozen=True)
class CalibratedConfig(OneAgainstRest):
    """A family of logistic regressions, whose probabilities are calibrated on held-out images."""

    fuses: ClassVar[bool] = True

    normalize: Normalization = "none"
    tune_threshold: bool = True
    """A calibrated model seldom gives the rarer class one half, so the threshold has to move."""
    input: Input = "all"
    confidence: bool = False
    c: float | None = key(None, gt=0)
    """Without one, it is cross-validated."""

    def features(self) -> ExpertFeatures:
        nodes = NodeFeatures(self.confidence, self.normalize, self.top_entities)
        return ExpertFeatures.of(flat_features(self.input, nodes), self.fuses)

    def size(self, examples: Examples) -> Size:
        features = self.features()
        width = features.width(examples)
        stored = width * features.stored_share(examples)
        fits = 1 + INNER_FOLDS * (1 if self.c else _USUAL_CANDIDATES)
        fits *= examples.columns
        # A solver has its own copies of the rows, in double precision.
        return Size(
            width * examples.columns, activations=width, cost=10 * stored * fits, inputs=8 * stored
        )

    def fit_two(self, module: nn.Module, inputs: Inputs, seed: int) -> dict[str, Any]:
        training = _TrainingSet.of(inputs, seed)
        with regression.solving():
            chosen = self._fit(module, training, seed)
        folds = int(training.fold_of.max()) + 1
        return {"sources": "+".join(training.columns), "inner_folds": folds, **chosen}

    def _fit(self, module: nn.Module, training: _TrainingSet, seed: int) -> dict[str, Any]:
        raise NotImplementedError

    def _fit_experts(
        self, module: LateFusion, training: _TrainingSet
    ) -> tuple[Doubles, dict[str, float]]:
        """Fit a regression for each source.

        Returns:
            The held-out margins `[images, sources]`, and each source's C.
        """
        held_out = []
        chosen = {}
        for position, (source, own) in enumerate(training.columns.items()):
            fitted = regression.fit_regression(
                training.matrix[:, own],
                training.labels,
                training.fold_of,
                self.c,
                self.weighted_loss,
            )
            offset = fitted.offset - float(training.base[own] @ fitted.normal)
            with torch.no_grad():
                module.experts.normal[own] = torch.from_numpy(fitted.normal)
                module.experts.offsets[position] = offset
            held_out.append(fitted.held_out)
            chosen[f"c_{source}"] = _rounded(fitted.c)
        return np.column_stack(held_out), chosen


@register("logistic")
@dataclass(frozen=True)
class Logistic(CalibratedConfig):
    fuses = False

    def build(self, encoder: FlatEncoder) -> nn.Module:
        return Hyperplane(math.prod(encoder.shape))

    def _fit(self, module: nn.Module, training: _TrainingSet, seed: int) -> dict[str, Any]:
        # All sources share one penalty, under which the one with the widest spread would rule.
        scales = regression.equalising_scales(training.matrix, training.columns.values())
        matrix = regression.scale_columns(training.matrix, scales)
        fitted = regression.fit_regression(
            matrix, training.labels, training.fold_of, self.c, self.weighted_loss
        )

        normal = fitted.normal * scales
        offset = fitted.offset - float(training.base @ normal)
        module.load_state_dict(
            {
                "normal": torch.from_numpy(normal),
                "offset": torch.tensor([offset], dtype=torch.double),
            }
        )
        return {"c": _rounded(fitted.c)}


@register("gmmf")
@dataclass(frozen=True)
class GMMF(CalibratedConfig):
    gate_width: int = key(16, ge=1, le=1024)

    def build(self, encoder: FlatEncoder) -> nn.Module:
        columns = list(encoder.columns.values())
        return GatedFusion(math.prod(encoder.shape), columns, self.gate_width)

    def _fit(self, module: nn.Module, training: _TrainingSet, seed: int) -> dict[str, Any]:
        assert isinstance(module, GatedFusion)
        held_out, chosen = self._fit_experts(module, training)
        weights = fusion.fit_gate(module, held_out, training.labels, seed)
        return chosen | _by_source("weight", training, weights)


@register("dmfp")
@dataclass(frozen=True)
class DMFP(CalibratedConfig):
    neighbours: int = key(100, ge=1, le=fusion.MAX_REFERENCES // 2)

    def build(self, encoder: FlatEncoder) -> nn.Module:
        return CompetenceFusion(math.prod(encoder.shape), list(encoder.columns.values()))

    def size(self, examples: Examples) -> Size:
        size = super().size(examples)
        references = min(len(examples.labels), fusion.MAX_REFERENCES)
        weights = (size.weights + references * examples.columns) * (1 + EMBEDDING_WIDTH)
        return Size(weights, size.activations + 6 * references, size.cost + weights, size.inputs)

    def _fit(self, module: nn.Module, training: _TrainingSet, seed: int) -> dict[str, Any]:
        assert isinstance(module, CompetenceFusion)
        held_out, chosen = self._fit_experts(module, training)
        words = self.features().words
        visual = [own for source, own in training.columns.items() if source not in words]
        looks = fusion.fit_projection(module, training.matrix, training.base, visual, seed)
        competences = fusion.fit_competences(
            module, looks, held_out, training.labels, training.fold_of, self.neighbours, seed
        )
        return chosen | _by_source("competence", training, competences)


def _by_source(name: str, training: _TrainingSet, values: Doubles) -> dict[str, float]:
    pairs = zip(training.columns, values, strict=True)
    return {f"{name}_{source}": _rounded(value) for source, value in pairs}


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
