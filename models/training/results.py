"""What a run ends with."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from privtune.dataset.measures import MEASURES, Answers, Counts
from privtune.dataset.target import Target, Threshold
from privtune.models.config import Run, Weights
from privtune.models.fast_forms import Backend
from privtune.models.inputs.examples import Indices
from privtune.models.inputs.features import Inputs, Rows
from privtune.models.training.module_pack import module_margins

CURVES = ("train_loss", "val_loss", "val_balanced_accuracy", "lr")
"""The curves of every run. One with another monitor has that curve too."""
_HUGE = float(np.finfo(np.float32).max)


@dataclass
class Result:
    """An ended run. If it was pruned, or failed with an `error`, it has no `val` and `test`."""

    run: Run
    epochs: int = 0
    best_epoch: int | None = None
    parameters: int | None = None
    curves: dict[str, list[float]] = field(default_factory=lambda: {name: [] for name in CURVES})
    val: Counts | None = None
    test: Counts | None = None
    error: str | None = None
    chosen: dict[str, Any] = field(default_factory=dict)
    """What the run settled by itself, such as an SVM's C."""
    weights: Weights = field(default_factory=dict)
    """The weights of the best epoch."""
    pruned_because: str | None = None
    logit_threshold: Threshold = 0.0
    correct: bytes = b""
    """A bit for each test image, the positive ones first: whether all its decisions were right."""
    margins: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    """For `val` and `test`, the images' margins."""
    score_measures: dict[str, float] = field(default_factory=dict)
    """The measures that the counts do not give, under names such as `val_auc`."""
    backend: Backend | None = None

    @property
    def pruned(self) -> bool:
        return self.pruned_because is not None

    def measure(self, module: nn.Module, inputs: Inputs, like: Tensor) -> None:
        """Take the measures from the plain module, as anyone would get them from the weights."""
        self.parameters = sum(parameter.numel() for parameter in module.parameters())
        if self.error or self.pruned:
            self.weights = {}
            return

        module.to(like).load_state_dict(self.weights)
        chunk = self.run.config.eval_rows
        val, test = (
            image_margins(module, inputs.target, inputs.rows, split.rows, chunk, like)
            for split in (inputs.val, inputs.test)
        )
        if self.run.config.tune_threshold:
            self.logit_threshold = inputs.target.best_logit_threshold(inputs.val.labels, val)

        # A test image far outside the training data can overflow, and must not spoil the measures.
        val, test = (np.nan_to_num(margins, posinf=_HUGE, neginf=-_HUGE) for margins in (val, test))
        self.margins = {"val": val, "test": test}
        on_val = Answers.at(self.logit_threshold, inputs.val.labels, val)
        if self.run.config.tune_threshold:
            on_val = Answers.cross_fitted(inputs.val.labels, val, inputs.val.groups)
        on_test = Answers.at(self.logit_threshold, inputs.test.labels, test)
        for split, answers in (("val", on_val), ("test", on_test)):
            for name, measure in MEASURES.items():
                if not measure.count_function:
                    self.score_measures[f"{split}_{name}"] = measure.value(answers)

        self.val = on_val.confusion
        self.test = on_test.confusion
        positives_first = np.argsort(-Target.in_two(on_test.labels), kind="stable")
        is_correct = np.asarray(on_test.correct.reshape(len(test), -1).all(axis=1))
        self.correct = np.packbits(is_correct[positives_first]).tobytes()


def image_margins(
    module: nn.Module, target: Target, table: Rows, rows: Indices, chunk: int, like: Tensor
) -> NDArray[np.float64]:
    """Return the margins of each of `rows`. The same rows always give the same bits."""
    distinct, row_of = np.unique(rows, return_inverse=True)
    margins = module_margins(module, target, table, distinct, chunk, like)
    return margins.double().cpu().numpy()[row_of]
