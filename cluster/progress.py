"""How far a job has come: a small JSON file that the job writes and `Jobs.progress` reads.

The file lies in Ray's log folder on the head. The dashboard serves it from there, also after the
job has ended.
"""

import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path

from privtune.core.files import write_text

FILE_VARIABLE = "PRIVTUNE_PROGRESS_FILE"
"""The environment variable in which a submitted job finds the file's path."""


@dataclass(frozen=True)
class JobProgress:
    """The state of a search or an extraction at one moment."""

    done: int
    """In runs or in photos, as is `total`."""
    total: int
    fraction: float
    """The share of the work that is done. A long run counts for more than a short one."""
    lines: list[str]
    """The same in words, with the time left and the best result so far."""

    @property
    def text(self) -> str:
        return "  ".join(self.lines)


def time_left(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"about {hours}:{minutes:02}:{seconds:02} left"
    return f"about {minutes}:{seconds:02} left"


def file_name(job_id: str) -> str:
    return f"{job_id}-progress.json"


def publish(progress: JobProgress) -> None:
    """Write the file if this process is a submitted job. Elsewhere, do nothing."""
    if path := os.environ.get(FILE_VARIABLE):
        write_text(Path(path), json.dumps(dataclasses.asdict(progress)))


def parse(content: bytes) -> JobProgress:
    return JobProgress(**json.loads(content))
