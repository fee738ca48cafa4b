"""What `run`, `reproduce` and `report` return."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from privtune.core.words import counted
from privtune.results.report.findings import Findings
from privtune.results.report.text import with_unit
from privtune.results.store.folder import Manifest, SearchFolder


@dataclass(frozen=True, eq=False, repr=False)
class SearchResult:
    """A search as its folder holds it. A notebook shows its answer, a figure and its ranking."""

    out: Path
    address: str | None
    """Where the search is on S3, of which `out` is then a copy."""
    runs: pd.DataFrame
    """A row for each run, as in runs.parquet."""
    summary: pd.DataFrame
    """A row for each configuration, the best first, as in summary.csv."""
    objective: str
    synthetic: bool
    trained: int
    """How many runs this call trained. The others were stored already."""
    experiment: str | None
    """The experiment in MLflow, or None if MLflow is off or could not be brought up to date."""
    model_uri: str | None
    """The best model's address for `mlflow.pyfunc.load_model`. It is None for a model that was kept
    back from a shared store, which `register` sends."""
    tracking_error: str | None
    findings: Findings
    """The `answer` in a sentence or two, and its `details`, as the report words them."""
    tracebacks: dict[str, Path] = field(default_factory=dict)
    """For each error in `runs` that has a traceback, the file of one run that failed with it."""
    ablation: pd.DataFrame | None = None
    """With `ablate`, a row for each value of each ablated key, as in ablation.csv."""

    _manifest: Manifest = field(init=False)

    def __post_init__(self) -> None:
        # By the time the result is shown, a later search may have changed the folder.
        object.__setattr__(self, "_manifest", SearchFolder(self.out).manifest())

    def __repr__(self) -> str:
        note = " (synthetic data)" if self.synthetic else ""
        scored = self.summary[self.summary["n"] > 0]
        outcome = "none finished"
        if not scored.empty:
            best = scored.iloc[0]
            score = with_unit(best[f"{self.objective}_mean"], self.objective)
            outcome = f"the best is {best['configuration']!r} with {self.objective} {score}"
        runs = counted(len(self.runs), "run")
        return f"<SearchResult {self._location!r}{note}: {runs}, {outcome}>"

    def _repr_html_(self) -> str:
        # Matplotlib is slow to import, and the start of a search should not wait for it.
        from privtune.results.report.page.notebook import cell_html

        return cell_html(self._manifest, self.runs, self.summary, self.findings, self._location)

    @property
    def _location(self) -> str:
        return self.address or str(self.out)
