"""Fitting what joins the experts of a fusion model, on their held-out margins alone."""

import numpy as np
import torch
from torch import Tensor, nn

from privtune.models.inputs.examples import Indices
from privtune.models.networks.fusion import (
    EMBEDDING_WIDTH,
    CompetenceFusion,
    GatedFusion,
    LateFusion,
    neighbour_weights,
)
from privtune.models.solvers.regression import (
    Doubles,
    Labels,
    Matrix,
    calibrate,
    column_means,
    equalising_scales,
    platt_targets,
    scale_columns,
)

MAX_REFERENCES = 4096
"""DMFP keeps at most this many training images as neighbours."""
_MAX_JOINING_IMAGES = 20_000
"""Gates and competences have few weights, so they learn from at most this many images."""
_GATE_PENALTY = 2.0
"""The L2 penalty on the gate's weights, against the loss summed over the images."""
_GATE_ITERATIONS = 100
_CHUNK = 512
_BISECTIONS = 14


def fit_gate(module: GatedFusion, held_out: Doubles, labels: Labels, seed: int) -> Doubles:
    """Fit the gate and then the calibration. Return each source's mean weight."""
    images = _sample(len(labels), _MAX_JOINING_IMAGES, seed)
    margins = _like(held_out[images], module)
    targets = _like(platt_targets(labels[images]), module)
    # The calibration comes afterwards. Fitted along, it would let the gate give any weight to an
    # expert that knows nothing, and then undo the damage.
    parameters = list(module.gate.parameters())
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=_GATE_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def step() -> Tensor:
        optimizer.zero_grad()
        squares = sum(one.square().sum() for one in parameters)
        loss = nn.functional.binary_cross_entropy_with_logits(module.mix(margins), targets)
        loss = loss + _GATE_PENALTY * squares / (2 * len(images))
        torch.autograd.backward(loss)
        return loss.detach()

    with torch.enable_grad():
        optimizer.step(step)
    optimizer.zero_grad()
    with torch.no_grad():
        _calibrate(module, module.mix(margins), labels[images])
        weights: Doubles = module.gate(margins).softmax(dim=1).mean(dim=0).double().numpy()
    return weights


@torch.no_grad()
def fit_projection(
    module: CompetenceFusion, matrix: Matrix, base: Doubles, visual: list[slice], seed: int
) -> Doubles:
    """Let the main directions of the `visual` columns be an image's look. Return the looks."""
    from sklearn.utils.extmath import randomized_svd

    scales = equalising_scales(matrix, visual)
    images = _sample(matrix.shape[0], _MAX_JOINING_IMAGES, seed)
    count = min(EMBEDDING_WIDTH, *matrix.shape)
    # Centring would make the matrix dense. Without it, one direction is spent on the mean.
    *_, directions = randomized_svd(scale_columns(matrix[images], scales), count, random_state=seed)

    projection = np.zeros((matrix.shape[1], EMBEDDING_WIDTH))
    projection[:, :count] = directions.T * scales[:, None]
    mean_look = column_means(matrix) @ projection
    module.projection.copy_(torch.from_numpy(projection))
    module.centre.copy_(torch.from_numpy(mean_look + base @ projection))
    return np.asarray(matrix @ projection - mean_look)


@torch.no_grad()
def fit_competences(
    module: CompetenceFusion,
    looks: Doubles,
    held_out: Doubles,
    labels: Labels,
    fold_of: Indices,
    neighbours: int,
    seed: int,
) -> Doubles:
    """Store the references, learn to predict when each expert is right, and calibrate the vote.

    Returns:
        Each source's mean competence.
    """
    negatives, positives = np.bincount(labels)
    module.even_margin.fill_(np.log(positives / negatives))
    all_looks = _like(looks, module)
    votes = module.votes(_like(held_out, module))
    correct = (votes > 0).numpy() == labels[:, None].astype(bool)

    references = _sample(len(labels), MAX_REFERENCES, seed)
    module.looks = all_looks[references]
    module.profiles = votes[references]
    module.correct = _like(correct[references], module)
    for position, points in enumerate((module.looks, module.profiles)):
        module.bandwidths[position] = _bandwidth(points, neighbours)

    # An image's neighbours come from other folds, so that neither it nor its group vouches for it.
    images = _sample(len(labels), _MAX_JOINING_IMAGES, seed)
    parts = []
    for chunk in np.split(images, range(_CHUNK, len(images), _CHUNK)):
        hidden = torch.from_numpy(fold_of[chunk, None] == fold_of[references])
        parts.append(module.clues(all_looks[chunk], votes[chunk], hidden))
    clues = torch.cat(parts)

    for source, is_right in enumerate(correct[images].T):
        weights, offset = _competence(clues[:, source].double().numpy(), is_right)
        module.competence_weights[source] = torch.from_numpy(weights)
        module.competence_offsets[source] = offset
    _calibrate(module, module.tally(votes[images], clues), labels[images])
    return module.competences(clues).mean(dim=0).double().numpy()


def _competence(clues: Doubles, is_right: Labels) -> tuple[Doubles, float]:
    """Return the weights and the offset of a logistic regression for an expert being right."""
    from sklearn.linear_model import LogisticRegression

    if is_right.all() or not is_right.any():
        odds = (is_right.sum() + 1) / (len(is_right) - is_right.sum() + 1)
        return np.zeros(clues.shape[1]), float(np.log(odds))
    solver = LogisticRegression().fit(clues, is_right)
    return solver.coef_[0], float(solver.intercept_[0])


def _bandwidth(references: Tensor, neighbours: int) -> float:
    """Return the bandwidth at which a typical image has, in effect, so many neighbours."""
    points = references[: _CHUNK // 4]
    itself = torch.eye(len(points), len(references), dtype=torch.bool)
    wanted = min(neighbours, len(references) / 2)
    spread = float(references.var(dim=0).sum()) or 1.0

    low, high = 1e-4 * spread, 1e2 * spread
    for _ in range(_BISECTIONS):
        middle = (low * high) ** 0.5
        weights = neighbour_weights(points, references, middle, itself)
        if (1 / weights.square().sum(dim=1)).median() < wanted:
            low = middle
        else:
            high = middle
    return high


def _calibrate(module: LateFusion, scores: Tensor, labels: Labels) -> None:
    slope, offset, _ = calibrate(scores.double().numpy(), labels)
    module.slope.fill_(slope)
    module.offset.fill_(offset)


def _sample(images: int, most: int, seed: int) -> Indices:
    """Return up to `most` of the positions below `images`, in a random order."""
    return np.random.default_rng(seed).permutation(images)[:most]


def _like(values: Doubles, module: LateFusion) -> Tensor:
    return torch.from_numpy(values).to(module.slope.dtype)
