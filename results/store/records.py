"""The record of one run, as a search folder keeps it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from privtune.dataset.measures import MEASURES, Counts, count_measures
from privtune.dataset.target import Target, Threshold

Status = Literal["finished", "pruned", "failed", "skipped"]


@dataclass(frozen=True, slots=True)
class Record:
    """How one run ended. The fields are stored under their names, or their aliases."""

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
    val: Counts | None = None
    test: Counts | None = None
    logit_threshold: Annotated[Threshold | None, Field(alias="cut")] = None
    """What `Target.decide` takes."""
    chosen: dict[str, Any] = field(default_factory=dict)
    """What the run settled by itself, such as an SVM's C."""
    environment: dict[str, str] = field(default_factory=dict)
    """The device, and the versions that trained the run."""
    score_measures: dict[str, float] = field(default_factory=dict)
    """The measures that the counts do not give, such as `val_auc`."""
    pruned_because: str | None = None
    preprocessing: str | None = None
    """The name of a finished run's file in the folder `preprocessing`."""
    backend: str | None = None
    """What trained the run. One that went on from a checkpoint names the last."""

    @property
    def is_whole(self) -> bool:
        """Whether it has what its status promises, which its types alone do not show."""
        outcome = (self.val, self.test, self.logit_threshold)
        has_outcome = self.status != "finished" or None not in outcome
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
        """The logit threshold as a probability, if there is a single one."""
        if self.logit_threshold is None or isinstance(self.logit_threshold, tuple):
            return None
        return float(Target.probabilities(self.logit_threshold))

    @property
    def device(self) -> str | None:
        """What trained the run, such as `NVIDIA H100` or `CPU (AVX2)`."""
        return self.environment.get("device")

    def counts(self, split: str) -> Counts | None:
        """Return its counts on `val` or `test`. An unfinished run has none."""
        return self.val if split == "val" else self.test

    def measures(self) -> dict[str, float]:
        """Return those of `measure_columns` that the run has. An unfinished run has none."""
        if self.val is None or self.test is None:
            return {}
        val = {f"val_{name}": value for name, value in count_measures(self.val).items()}
        test = {f"test_{name}": value for name, value in count_measures(self.test).items()}
        return val | test | self.score_measures


def measure_columns(named: Sequence[str] = ()) -> list[str]:
    """Return the name of each measure on each split, with those that a search has `named`."""
    return [f"{split}_{name}" for split in ("val", "test") for name in (*MEASURES, *named)]


def run_id(config_id: str, seed: int, fold: int, repeat: int) -> str:
    return f"{config_id}-{seed}-{fold}-{repeat}"
