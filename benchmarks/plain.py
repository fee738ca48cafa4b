"""The training protocol as one would write it in ordinary PyTorch, with tensors in memory.

It is the baseline of the benchmarks, and the tests hold the packed trainer to its results. It has
what a careful user would give it: fused optimisers, gradients set to None, and nothing read back
from the device before the end of an epoch.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.optim import lr_scheduler

from privtune.models.config import Run
from privtune.models.families.custom import CustomFlat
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
    tn, fp, fn, tp = (2 * y + logits.argmax(1)).bincount(minlength=4).tolist()
    return (tn / (tn + fp) + tp / (tp + fn)) / 2


def make_optimizer(parameters, config):
    name = config.optimizer
    momentum = float(config.momentum)
    common = {"lr": config.lr, "weight_decay": config.weight_decay, "fused": True}
    if name == "sgd":
        return torch.optim.SGD(parameters, momentum=momentum, **common)
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[name]
    return kind(parameters, betas=(momentum, 0.999), **common)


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


def loss_weights(config, x, y):
    return 1 - y.bincount().to(x.dtype) / len(y) if config.weighted_loss else None


@torch.no_grad()
def predict(model, config, x):
    """Return the logits of a whole split."""
    # A graph model's activations for a whole split would fall out of the cache.
    is_small = config.model in ("mlp", "s2p") or isinstance(config, CustomFlat)
    rows_at_once = len(x) if is_small else config.eval_rows
    return torch.cat([model(part) for part in x.split(rows_at_once)], dim=-2)


class Referee:
    """Follows one model from epoch to epoch: its curves, its rate, its best epoch and its stop."""

    def __init__(self, config, optimizer, y_val, weight):
        self.config = config
        self.optimizer = optimizer
        self.y_val = y_val
        self.weight = weight
        self.result = PlainResult()
        self.best = -math.inf
        self.stopped = False

        self.schedule, self.monitor = config.schedule, config.monitor
        watches_loss = config.released and self.monitor == "val_balanced_accuracy"
        self.watched = "val_loss" if watches_loss else self.monitor
        # The other schedules stop at the first plateau, which then halves a rate that nothing uses.
        unused = torch.optim.SGD([torch.zeros(1)], lr=1)
        self.halved = optimizer if self.schedule == "plateau" else unused
        self.plateau = lr_scheduler.ReduceLROnPlateau(
            self.halved,
            "min" if self.watched == "val_loss" else "max",
            factor=0.5,
            patience=config.patience,
        )
        if self.schedule == "cosine":
            self.cosine = lr_scheduler.CosineAnnealingLR(optimizer, config.max_epochs)

    @property
    def lr(self):
        return self.optimizer.param_groups[0]["lr"]

    def observe(self, train_loss, logits, weights):
        """Take an epoch's validation logits and its `state_dict`. Return the curves' new point."""
        lr, monitor = self.lr, self.monitor
        point = {
            "train_loss": train_loss,
            "val_loss": nn.functional.cross_entropy(logits, self.y_val, self.weight).item(),
            "val_balanced_accuracy": balanced_accuracy(logits, self.y_val),
            "lr": lr,
        }
        if monitor not in point:
            point[monitor] = round(sklearn_measure(monitor, logits, self.y_val), 12)
        for name, value in point.items():
            self.result.curves.setdefault(name, []).append(value)

        score = -point[monitor] if monitor == "val_loss" else point[monitor]
        if score > self.best or (self.config.released and score == self.best):
            self.best = score
            self.result.best_epoch = self.result.epochs
            self.result.weights = {name: tensor.clone() for name, tensor in weights.items()}

        self.plateau.step(point[self.watched])
        lowest = min(lr, 1e-5) if self.schedule == "plateau" else 1
        self.stopped = self.halved.param_groups[0]["lr"] < lowest
        if self.schedule == "cosine":
            self.cosine.step()
        return point

    def finish(self, model, x_test, y_test):
        """Give `model` the best weights, and test it."""
        model.eval().load_state_dict(
            {name: self.result.weights[name] for name in model.state_dict()}
        )
        logits = predict(model, self.config, x_test)
        self.result.test_balanced_accuracy = balanced_accuracy(logits, y_test)
        return self.result


def train_plain(
    model: nn.Module,
    run: Run,
    data,
    on_batch: Callable[[int, slice], None] | None = None,
    on_epoch: Callable[[dict], None] | None = None,
) -> PlainResult:
    """Train one model to the end of the protocol. `data` is what `tensors` returns."""
    config = run.config
    (x, y), (x_val, y_val), test = data
    weight = loss_weights(config, x, y)
    criterion = nn.CrossEntropyLoss(weight, label_smoothing=config.label_smoothing)
    optimizer = make_optimizer(model.parameters(), config)
    referee = Referee(config, optimizer, y_val, weight)

    for epoch in range(1, config.max_epochs + 1):
        model.train()
        order = torch.from_numpy(batch_order(run.seed, epoch, len(y))).to(x.device)
        losses = []
        for start in range(0, len(y) - config.smallest_batch + 1, config.batch_size):
            positions = slice(start, start + config.batch_size)
            if on_batch:
                on_batch(epoch, positions)
            images = order[positions]
            optimizer.zero_grad(set_to_none=True)
            loss = criterion(model(x.index_select(0, images)), y[images])
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())

        logits = predict(model.eval(), config, x_val)
        point = referee.observe(torch.stack(losses).mean().item(), logits, model.state_dict())
        if on_epoch:
            on_epoch(point)
        if referee.stopped:
            break

    return referee.finish(model, *test)
