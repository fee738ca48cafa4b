"""The record of one run, as a search folder keeps it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from privtune.models.training.measures import MEASURES, Confusion, probability

Status = Literal["finished", "pruned", "failed", "skipped"]

METRICS = [f"{split}_{measure}" for split in ("val", "test") for measure in MEASURES]


@dataclass(frozen=True, slots=True)
class Record:
    """How one run ended. The fields are stored under these names."""

    config_id: str
    name: str
    """The name of the configuration, such as `mlp depth=3 width=16`."""
    config: dict[str, Any]
    seed: int
    fold: int
    repeat: int
    status: Status
    started_at: float
    """Seconds since the Unix epoch, as is `finished_at`."""
    finished_at: float
    error: str | None = None
    epochs: int = 0
    best_epoch: int | None = None
    parameters: int | None = None
    val: Confusion | None = None
    test: Confusion | None = None
    cut: float | None = None
    """The logit threshold: an image is positive if the difference of its two logits is larger."""
    chosen: dict[str, Any] = field(default_factory=dict)
    """What the run settled by itself, such as an SVM's C."""
    environment: dict[str, str] = field(default_factory=dict)
    """The device, and the versions that trained the run."""
    score_measures: dict[str, float] = field(default_factory=dict)
    """`val_auc` and the like. A run of format version 1 has none."""
    pruned_because: str | None = None
    """It is None for a pruned run of format version 1."""
    preprocessing: str | None = None
    """The name of a finished run's file in the folder `preprocessing`."""

    @property
    def is_whole(self) -> bool:
        """Whether it has what its status promises, which its types alone do not show."""
        has_outcome = self.status != "finished" or None not in (self.val, self.test, self.cut)
        return "model" in self.config and has_outcome

    @property
    def id(self) -> str:
        return run_id(self.config_id, self.seed, self.fold, self.repeat)

    @property
    def collapsed(self) -> bool:
        """Whether the model gives every validation image the same class."""
        return self.val is not None and self.val.collapsed

    @property
    def threshold(self) -> float | None:
        """The logit threshold as a probability."""
        return None if self.cut is None else float(probability(self.cut))

    @property
    def device(self) -> str | None:
        """What trained the run, such as `NVIDIA H100` or `CPU (AVX2)`."""
        return self.environment.get("device")

    def metrics(self) -> dict[str, float]:
        """Return those of `METRICS` that the run has, which is none if it did not finish."""
        if self.val is None or self.test is None:
            return {}
        val = {f"val_{name}": value for name, value in self.val.measures().items()}
        test = {f"test_{name}": value for name, value in self.test.measures().items()}
        return val | test | self.score_measures


def run_id(config_id: str, seed: int, fold: int, repeat: int) -> str:
    return f"{config_id}-{seed}-{fold}-{repeat}"
