"""Which searches a store's experiments hold, and where the UI shows each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from privtune.results.tracking.saved_views import report_path, search_in_view, view_path
from privtune.results.tracking.tags import SEARCH_TAG, searches_in, summary_tag


@dataclass(frozen=True)
class SearchLinks:
    id: str
    experiment: str
    title: str
    """The experiment's name and, if several searches can share that, the search's."""
    links: dict[str, str]
    """The addresses of the views `ranking`, `chart` and `training`, and of the `report`, if any."""


def searches_by_last_use(
    address: str, experiments: Iterable[Mapping[str, Any]]
) -> list[SearchLinks]:
    """Return the searches in the experiments that a server has listed, the last to run first."""
    found = {}
    for experiment in experiments:
        name, experiment_id = experiment["name"], experiment["experiment_id"]
        tags = {tag["key"]: tag["value"] for tag in experiment["tags"]}
        created_at = int(experiment.get("creation_time", 0))

        for search_id, used_at in searches_in(tags, created_at).items():
            is_own = tags.get(SEARCH_TAG) == search_id
            title = name if is_own else f"{search_in_view(tags, search_id)} in {name}"
            links = {
                view: address + view_path(experiment_id, view, search_id, is_own)
                for view in ("ranking", "chart", "training")
            }
            if summary_id := tags.get(summary_tag(search_id)):
                links["report"] = address + report_path(experiment_id, summary_id)
            found[used_at, experiment_id, search_id] = SearchLinks(search_id, name, title, links)
    return [found[key] for key in sorted(found, reverse=True)]
