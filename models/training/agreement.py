"""Trying a way to train against torch's own operators, before it is trusted on a card."""

from collections.abc import Callable

import torch
from torch import Tensor

from privtune.models.inputs.examples import Indices
from privtune.models.training.pack import Pack

_TOLERANCE = 0.01
"""Rounding stays far below this share of a result, and a lost or stale number far above."""


def find_disagreement(
    make_candidate: Callable[[], Pack], reference: Pack, rows: Indices
) -> str | None:
    """Train two packs of the same runs for an epoch. Say how the candidate fails, if it does.

    Args:
        rows: inputs to score afterwards.
    """
    expected = _outcome(reference, rows)
    try:
        found = _outcome(make_candidate(), rows)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Compilers and drivers fail in ways of their own.
        last_line = str(error).strip().rpartition("\n")[2]
        return f"it fails with {type(error).__name__}: {last_line[:200].rstrip('.')}"

    for name, tensors in expected.items():
        for wanted, actual in zip(tensors, found[name], strict=True):
            has_diverged = not wanted.isfinite().all()
            if not (has_diverged or (actual - wanted).norm() <= _TOLERANCE * wanted.norm()):
                return f"its {name} differ from those of plain torch"
    return None


def _outcome(pack: Pack, rows: Indices) -> dict[str, list[Tensor]]:
    """Return what an epoch does to each member, in an order that is the same for any pack."""
    members = sorted(range(len(pack.runs)), key=lambda member: repr(pack.runs[member]))
    before = [_flat_weights(pack, member) for member in members]
    losses = pack.train_epoch(1, [run.config.lr for run in pack.runs]).cpu()
    margins = pack.margins(rows).cpu()
    after = [_flat_weights(pack, member) for member in members]
    return {
        "losses": [losses[member] for member in members],
        "weights": [new - old for old, new in zip(before, after, strict=True)],
        "scores": [margins[member] for member in members],
    }


def _flat_weights(pack: Pack, member: int) -> Tensor:
    weights = pack.weights(member)
    tensors = (weights[name] for name in sorted(weights))
    return torch.cat([x.flatten().cpu() for x in tensors if x.is_floating_point()])
