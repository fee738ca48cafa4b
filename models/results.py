"""What a run ends with."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor, nn

from privtune.models.config import Run
from privtune.models.inputs import Inputs, Split
from privtune.models.measures import Confusion
from privtune.models.module_pack import module_margins
from privtune.models.stack import Weights

CURVES = ("train_loss", "val_loss", "val_balanced_accuracy", "lr")


@dataclass
class Result:
    """One that failed has an `error` and no confusions."""

    run: Run
    epochs: int = 0
    best_epoch: int | None = None
    parameters: int | None = None
    curves: dict[str, list[float]] = field(default_factory=lambda: {name: [] for name in CURVES})
    val: Confusion | None = None
    test: Confusion | None = None
    error: str | None = None
    chosen: dict[str, Any] = field(default_factory=dict)
    """What the run settled by itself, such as an SVM's C."""
    weights: Weights = field(default_factory=dict)
    """At the best epoch."""

    def measure(self, module: nn.Module, inputs: Inputs, like: Tensor) -> None:
        """Take the measures from the plain module, as anyone would get them from the weights."""

        def confusion(split: Split) -> Confusion:
            rows, row_of = np.unique(split.rows, return_inverse=True)
            margins = module_margins(module, inputs.rows, rows, self.run.config.eval_rows, like)
            return Confusion.of(split.labels, (margins > 0).cpu().numpy()[row_of])

        self.parameters = sum(parameter.numel() for parameter in module.parameters())
        if self.error is None:
            module.to(like).load_state_dict(self.weights)
            self.val, self.test = confusion(inputs.val), confusion(inputs.test)
