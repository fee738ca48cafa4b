"""The tags by which privtune finds its searches in MLflow.

A search is either in an experiment that privtune made for it, or in a *named* experiment, which the
user chose and which may hold anything else.
"""

from collections.abc import Mapping

SEARCH_TAG = "privtune.search"
"""The id of a search, on its runs, on its model and on an experiment that was made for it."""
SEARCH_NAME_TAG = "privtune.search_name"
"""A run's tag for the name of its search, as `NAME on DATASET`."""
KIND_TAG = "privtune.kind"
"""A run's tag for what it stands for: `seed`, `configuration`, `summary` or `export`."""
IN_SPACE_TAG = "privtune.in_space"
"""A run's tag for whether it counts for the search's current spec: `true` or `false`."""
STATUS_TAG = "status"
"""A seed's tag for the status of its record, or `TRAINING` while it has none."""
TRAINING = "training"
ORDER_TAG = "privtune.order"
"""A configuration's tag, which sorts in the order of summary.csv."""
CURRENT_TAG = "privtune.current"
"""A model's tag for whether it is the one in the search's folder: `true` or `false`."""
NAMED_TAG = "privtune.named"
"""It marks a named experiment, because a filter cannot match the start of a `member_tag`."""


def member_tag(search_id: str) -> str:
    """Return an experiment's tag for one of its searches. It holds when that last came."""
    return f"{SEARCH_TAG}.{search_id}"


def summary_tag(search_id: str) -> str:
    """Return an experiment's tag for the id of the run that holds a search's report."""
    return f"privtune.summary.{search_id}"


def searches_in(tags: Mapping[str, str], created_at: int) -> dict[str, int]:
    """Return the ids of an experiment's searches, each with when it last came, in milliseconds."""
    searches = {tags[SEARCH_TAG]: created_at} if SEARCH_TAG in tags else {}
    prefix = member_tag("")
    for key, value in tags.items():
        if key.startswith(prefix) and value.isdecimal():
            searches[key.removeprefix(prefix)] = int(value)
    return searches
