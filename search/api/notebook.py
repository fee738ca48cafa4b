"""What a running search shows in a Jupyter notebook."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from privtune.cluster.notebook import notebook_progress
from privtune.search.execution.progress import Progress, search_status

OnProgress = Callable[[Progress], None]


def progress_display(on_progress: OnProgress | None) -> AbstractContextManager[OnProgress | None]:
    """Give the callback that shows a search's progress: the user's, or in a notebook a bar."""
    return notebook_progress(
        on_progress,
        search_status,
        if_idle="No run was trained.",
        if_stopped="Stopped. Finished runs are kept, and the same call does the rest.",
    )
