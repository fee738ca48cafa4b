"""Reading all that a report shows from a search folder. The dataset is not needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from privtune.dataset.resampling import count_groups
from privtune.dataset.target import Target
from privtune.results.report.contents.ablation import Ablation
from privtune.results.report.contents.completeness import Progress, progress_of, what_is_missing
from privtune.results.report.contents.edge_gain import EdgeGain
from privtune.results.report.contents.model_run import ImageScores
from privtune.results.report.contents.pruning import RaceOutcome, race_outcome
from privtune.results.report.contents.settings import Settings
from privtune.results.report.contents.source_gains import SourceGain, source_gains
from privtune.results.report.paper_tables import FilledTable, fill_paper_table
from privtune.results.store.folder import Manifest, SearchFolder
from privtune.results.store.images import HeldOutImages
from privtune.results.store.records import Record


@dataclass(frozen=True, eq=False)
class Contents:
    manifest: Manifest
    settings: Settings | None
    """None if spec.yaml cannot be read."""
    records: Sequence[Record]
    runs: pd.DataFrame
    summary: pd.DataFrame
    filled_table: FilledTable | None
    ablation: Ablation | None
    """None unless the spec has `ablate`."""
    source_gains: list[SourceGain]
    """Empty unless the configurations read different sources."""
    edge_gain: EdgeGain | None
    """None unless the search has graphs of instances both with edges and without."""
    origins: dict[str, str]
    """The earlier search that a configuration was taken from, by the configuration's name."""
    model_run: Record | None
    """The run that is the search's model."""
    image_scores: ImageScores | None
    """Those of `model_run`, if the folder has them."""
    groups: dict[str, int]
    """The number of groups in `val` and in `test`, for each of them in which images share one."""
    dropped: dict[str, str]
    """Why a race gave a configuration no more seeds, by the configuration's name."""
    missing: list[str]
    """A clause for each way in which a search that has stopped is unfinished."""
    progress: Progress | None
    """None unless the search is running."""

    @property
    def best(self) -> dict[Any, Any] | None:
        """The summary's first row, or None if no run has finished."""
        rows = self.summary.head(1).to_dict("records")
        return rows[0] if rows and rows[0]["n"] else None

    @property
    def has_rivals(self) -> bool:
        """Whether several configurations have a result."""
        return bool(self.summary["n"].gt(0).sum() > 1)

    @property
    def has_front(self) -> bool:
        """Whether there is a Pareto front of several objectives to show."""
        return len(self.manifest.objectives) > 1 and bool(self.summary["pareto"].any())

    @property
    def tests_image_noise(self) -> bool:
        """Whether each test against the best, if there is any, covers the choice of images."""
        return bool(self.summary["image_noise"].all())

    @property
    def has_leaks(self) -> bool:
        """Whether the dataset's splits are known to share a photo or a group."""
        dataset = self.manifest.dataset
        return bool(dataset.get("duplicates_across_splits") or dataset.get("groups_across_splits"))

    @property
    def target(self) -> Target:
        return self.manifest.target


def gather(
    folder: SearchFolder,
    records: Sequence[Record],
    runs: pd.DataFrame,
    summary: pd.DataFrame,
    model_run: Record | None,
) -> Contents:
    manifest = folder.manifest()
    settings = Settings.read(folder)
    race = RaceOutcome()
    missing = []
    progress = progress_of(manifest, settings, records) if folder.is_training() else None
    if settings:
        race = race_outcome(manifest, settings.seeds, records, summary)
    if settings and not progress:
        missing = what_is_missing(folder, manifest, settings, records, race.waiting)

    return Contents(
        manifest=manifest,
        settings=settings,
        records=records,
        runs=runs,
        summary=summary,
        filled_table=fill_paper_table(manifest, records, runs, summary),
        ablation=Ablation.read(folder, settings, records) if settings and settings.ablate else None,
        source_gains=source_gains(manifest, records, summary),
        edge_gain=None if progress else EdgeGain.read(folder, records, summary),
        origins=_origins(folder, records),
        model_run=model_run,
        image_scores=ImageScores.read(folder, model_run) if model_run else None,
        groups=_count_shared_groups(folder),
        dropped=race.dropped,
        missing=missing,
        progress=progress,
    )


def _origins(folder: SearchFolder, records: Sequence[Record]) -> dict[str, str]:
    names = {record.config_id: record.name for record in records}
    proposals = folder.proposals(folder.history().current)
    return {names[one["id"]]: one["from"] for one in proposals if one.get("id") in names}


def _count_shared_groups(folder: SearchFolder) -> dict[str, int]:
    counts = {}
    for split in ("val", "test"):
        if images := HeldOutImages.read(folder, split):
            groups = count_groups(len(images.labels), images.groups)
            if groups < len(images.labels):
                counts[split] = groups
    return counts
