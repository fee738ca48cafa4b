"""The training protocol as one would write it in ordinary PyTorch, with tensors in memory.

It is the baseline of the benchmarks, and the tests hold the packed trainer to its results.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.optim import lr_scheduler

from privtune.models.config import Run
from privtune.models.inputs.features import Inputs
from privtune.models.randomness import batch_order


@dataclass
class PlainResult:
    best_epoch: int = 0
    weights: dict = field(default_factory=dict)
    test_balanced_accuracy: float = 0
    curves: dict = field(
        default_factory=lambda: {
            name: [] for name in ("train_loss", "val_loss", "val_balanced_accuracy", "lr")
        }
    )

    @property
    def epochs(self):
        return len(self.curves["lr"])


def tensors(inputs: Inputs, device="cpu", dtype=torch.float32):
    """Return (x, y) for the training, the validation and the test split."""
    return [
        (
            torch.from_numpy(inputs.rows[split.rows]).to(device, dtype),
            torch.from_numpy(split.labels).to(device, torch.int64),
        )
        for split in (inputs.train, inputs.val, inputs.test)
    ]


def balanced_accuracy(logits, y):
    correct = logits.argmax(1) == y
    return sum(correct[y == c].sum().item() / (y == c).sum().item() for c in (0, 1)) / 2


def make_optimizer(model, config):
    name = config.get_setting("optimizer")
    momentum = float(config.get_setting("momentum"))
    common = {"lr": config.lr, "weight_decay": config.weight_decay}
    if name == "sgd":
        return torch.optim.SGD(model.parameters(), momentum=momentum, **common)
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[name]
    return kind(model.parameters(), betas=(momentum, 0.999), **common)


def sklearn_measure(monitor, logits, y):
    from sklearn import metrics  # slow to import, and only these monitors need it

    name = monitor.removeprefix("val_")
    # Equal inputs must tie, and a product rounds them apart according to their place in a batch.
    margins = logits.diff()[:, 0].cpu().numpy().round(12)
    labels = y.cpu().numpy()
    if name in ("auc", "average_precision"):
        function = metrics.roc_auc_score if name == "auc" else metrics.average_precision_score
        return function(labels, margins)
    if name == "accuracy":
        return metrics.accuracy_score(labels, margins > 0)
    function = getattr(metrics, f"{name.removesuffix('_negative')}_score")
    label = 0 if name.endswith("_negative") else 1
    return function(labels, (margins > 0).astype(int), pos_label=label, zero_division=0)


def train_plain(
    model: nn.Module,
    run: Run,
    data,
    on_batch: Callable[[int, slice], None] | None = None,
    on_epoch: Callable[[dict], None] | None = None,
) -> PlainResult:
    """Train one model to the end of the protocol. `data` is what `tensors` returns."""
    config = run.config
    result = PlainResult()
    (x, y), (x_val, y_val), (x_test, y_test) = data
    weight = 1 - y.bincount().to(x.dtype) / len(y) if config.weighted_loss else None
    criterion = nn.CrossEntropyLoss(weight, label_smoothing=config.get_setting("label_smoothing"))
    optimizer = make_optimizer(model, config)

    schedule, patience, monitor = map(config.get_setting, ("schedule", "patience", "monitor"))
    watched = "val_loss" if config.released and monitor == "val_balanced_accuracy" else monitor
    # The other schedules stop at the first plateau, which then halves a rate that nothing uses.
    halved = optimizer if schedule == "plateau" else torch.optim.SGD(model.parameters(), lr=1)
    mode = "min" if watched == "val_loss" else "max"
    plateau = lr_scheduler.ReduceLROnPlateau(halved, mode, factor=0.5, patience=patience)
    if schedule == "cosine":
        cosine = lr_scheduler.CosineAnnealingLR(optimizer, config.max_epochs)
    best = -math.inf
    # A graph model's activations for a whole split would fall out of the cache.
    rows_at_once = len(x_val) if config.model in ("mlp", "s2p") else config.eval_rows

    for epoch in range(1, config.max_epochs + 1):
        model.train()
        order = torch.from_numpy(batch_order(run.seed, epoch, len(y))).to(x.device)
        losses = []
        for start in range(0, len(y) - config.smallest_batch + 1, config.batch_size):
            positions = slice(start, start + config.batch_size)
            if on_batch:
                on_batch(epoch, positions)
            images = order[positions]
            optimizer.zero_grad()
            loss = criterion(model(x[images]), y[images])
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())

        model.eval()
        with torch.no_grad():
            logits = torch.cat([model(part) for part in x_val.split(rows_at_once)])
        lr = optimizer.param_groups[0]["lr"]
        point = {
            "train_loss": torch.stack(losses).mean().item(),
            "val_loss": nn.functional.cross_entropy(logits, y_val, weight).item(),
            "val_balanced_accuracy": balanced_accuracy(logits, y_val),
            "lr": lr,
        }
        if monitor not in point:
            point[monitor] = round(sklearn_measure(monitor, logits, y_val), 12)
        for name, value in point.items():
            result.curves.setdefault(name, []).append(value)
        if on_epoch:
            on_epoch(point)

        score = -point[monitor] if monitor == "val_loss" else point[monitor]
        if score > best or (config.released and score == best):
            best = score
            result.best_epoch = epoch
            result.weights = copy.deepcopy(model.state_dict())
        plateau.step(point[watched])
        if halved.param_groups[0]["lr"] < (min(lr, 1e-5) if schedule == "plateau" else 1):
            break
        if schedule == "cosine":
            cosine.step()

    model.load_state_dict(result.weights)
    with torch.no_grad():
        result.test_balanced_accuracy = balanced_accuracy(model(x_test), y_test)
    return result
