"""Putting a job together: what the cluster has, what must be sent, and where the result goes."""

import importlib.metadata
import io
import logging
import os
import re
import sys
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from privtune.cluster.jobs import Job, Jobs
from privtune.cluster.jobs_api import PYTHON, JobsAPI
from privtune.core.errors import InputError
from privtune.core.files import MIB, visible_files
from privtune.core.storage import s3_address

MAX_SHIPPED_BYTES = 100 * MIB

# It imports no privtune, which may be absent or of another version.
_PROBE = """
import importlib.metadata as m, os, re, sys
installed = {d.name.lower(): d.version for d in reversed(list(m.distributions())) if d.name}
answer({
    'versions': {'privtune': installed.get('privtune'), 'Ray': installed.get('ray'),
                 'Python': '%d.%d' % sys.version_info[:2]},
    'home': os.path.abspath(os.path.expanduser(os.environ.get('PRIVTUNE_HOME') or '~/privtune')),
    'mlflow': re.sub('://.*@', '://', os.environ.get('MLFLOW_TRACKING_URI', '')).split('?')[0],
    'present': [path for path in sys.argv[1:] if os.path.exists(path)],
})
"""


def own_versions() -> dict[str, str]:
    python = ".".join(map(str, sys.version_info[:2]))
    versions = {name: importlib.metadata.version(name) for name in ("privtune", "Ray")}
    return versions | {"Python": python}


class Submission:
    """Asks the cluster about itself, and refuses one with other versions.

    Args:
        paths: those that `reach` will be given.
    """

    def __init__(self, address: str, paths: Iterable[str | Path] = ()) -> None:
        self._api, self._files = JobsAPI(address), dict[str, bytes]()
        absolute = [str(Path(path).absolute()) for path in paths if not s3_address(path)]
        self._cluster, _ = self._api.ask(_PROBE, *absolute)
        theirs = self._cluster["versions"]
        if other := [
            f"{name} is {ours} here and {theirs[name] or 'not installed'} there"
            for name, ours in own_versions().items()
            if ours != theirs[name]
        ]:
            raise InputError(f"{self._api.address}: {', and '.join(other)}. Install the same.")

    def add(self, name: str, data: bytes) -> str:
        """Send a file along, and return its path in the job."""
        self._files[name] = data
        return name

    def reach(self, path: str | Path, name: str, only: Sequence[str] = ()) -> str:
        """Return where the job finds a file or folder. A local one goes along if it is small.

        Args:
            name: the folder for it in the job.
            only: the endings of the files that a folder needs.
        """
        if address := s3_address(path):
            return address
        local = Path(path).absolute()
        if local.is_dir():
            names = (n for n in visible_files(local) if not only or n.endswith(tuple(only)))
            files = {f"{name}/{local.name}/{file}": local / file for file in sorted(names)}
        else:
            files = {f"{name}/{local.name}": local} if local.exists() else {}
        size = sum(file.stat().st_size for file in files.values())
        if files and size + sum(map(len, self._files.values())) <= MAX_SHIPPED_BYTES:
            self._files |= {place: file.read_bytes() for place, file in files.items()}
            return f"{name}/{local.name}"
        if not files and not self.has(path):
            raise InputError(f"{path}: not found here, nor on the cluster's head.")
        if not self.has(path):
            raise InputError(
                f"{path}: {size / MIB:,.0f} MiB, and a job takes {MAX_SHIPPED_BYTES // MIB} in "
                "all. Put it at a path that the cluster's head has, or at an s3:// address."
            )
        return str(local)

    def has(self, path: str | Path) -> bool:
        """Return whether the head has something at the same path."""
        return str(Path(path).absolute()) in self._cluster["present"]

    def start(
        self, name: str, words: Sequence[str], out: str | Path, flags: Mapping[str, object]
    ) -> Job:
        """Run `privtune WORDS --out OUT FLAGS`. A relative `out` is below the head's home."""
        home = PurePosixPath(self._cluster["home"])
        there = s3_address(out) or str(home / Path(out).as_posix())
        # Ray would kill a job three seconds after asking it to stop.
        variables = {"RAY_JOB_STOP_WAIT_TIME_S": "60", "PYTHONUNBUFFERED": "1"}
        mlflow = _own_server() or self._cluster["mlflow"] or f"sqlite:///{home}/runs/mlflow.db"
        if mlflow != self._cluster["mlflow"]:
            variables["MLFLOW_TRACKING_URI"] = mlflow
        command = [PYTHON, "-m", "privtune.cli", *words, f"--out={there}"]
        for flag, value in flags.items():
            values = value if isinstance(value, list | tuple | set) else [value]
            command += [f"--{flag.replace('_', '-')}={one}" for one in values if one is not None]
        metadata = {"privtune.name": name, "privtune.out": there, "privtune.mlflow": mlflow}
        id_ = self._api.submit(
            command, package=self._package(), variables=variables, metadata=metadata
        )
        return Jobs(self._api.address).status(id_)

    def _package(self) -> bytes | None:
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as packed:
            for name, data in self._files.items():
                # Undated, so that equal files are sent once.
                packed.writestr(zipfile.ZipInfo(name), data)
        return archive.getvalue() if self._files else None


def _own_server() -> str | None:
    """Return this machine's MLflow server, if it names one, without any password."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    if not uri.startswith(("http://", "https://")):
        return None
    if "@" in uri:
        logging.getLogger("privtune").warning(
            "The password in MLFLOW_TRACKING_URI stays here. The job uses the cluster's."
        )
    return re.sub("://.*@", "://", uri)
