"""What `run`, `reproduce` and `report` return."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd


@dataclass(frozen=True, eq=False)
class SearchResult:
    """A search as its folder holds it."""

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
    """The best model's address for `mlflow.pyfunc.load_model`."""
    tracking_error: str | None
    tracebacks: dict[str, Path] = field(default_factory=dict)
    """For each error in `runs` that has a traceback, the file of one run that failed with it."""
