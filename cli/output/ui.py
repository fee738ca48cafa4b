"""What `privtune ui` prints."""

from pathlib import Path

from privtune.cli.terminal import print_stdout
from privtune.core.storage import shown
from privtune.results.tracking.ui.server import ServedUI

_OTHERS_SHOWN = 10


def print_links(served: ServedUI, out: Path | None) -> None:
    print_stdout(f"MLflow is at {served.address}  (Ctrl-C stops it)")
    if served.latest:
        subject = "The latest search" if out is None else f"The search in {shown(out)}"
        print_stdout(f"{subject} is “{served.latest}”:")
    for view, link in served.links.items():
        print_stdout(f"  {view + ':':10}{link}")

    if served.others:
        print_stdout("The other searches, the last to run first:")
    for search in served.others[:_OTHERS_SHOWN]:
        print_stdout(f"  {search.title}\n    {search.links['ranking']}")
    if more := len(served.others[_OTHERS_SHOWN:]):
        print_stdout(f"  and {more:,} more. `privtune ui OUT` links to any of them.")
