"""What a search shows in a Jupyter notebook."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from privtune.search.execution.progress import Progress

OnProgress = Callable[[Progress], None]


@contextmanager
def progress_display(on_progress: OnProgress | None) -> Iterator[OnProgress | None]:
    """Yield the callback that shows a search's progress."""
    yield on_progress
