"""privtune as a commit has it, for benchmarks that compare two commits."""

import subprocess
import sys
from pathlib import Path

from common import environment, measure

ROOT = Path(__file__).resolve().parents[1]
LAST_RELEASE = "97382de"


class Side:
    """A commit's source in a new folder, which also gets its MLflow store and its kernels."""

    def __init__(self, commit, folder):
        self.commit = commit
        self.name = f"commit {commit}"
        self.folder = folder
        # With `folder` on the PYTHONPATH, these files are `privtune`.
        self.source = folder / "privtune"
        self.source.mkdir(parents=True)
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=self.source, check=True)
        self.variables = {
            "PYTHONPATH": str(folder),
            "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
        }

    def run(self, words, folder, **variables):
        """Run a command of privtune in a folder, and return its seconds."""
        seconds, _ = measure(_command(words), Path(folder), **self.variables | variables)
        return seconds

    def start(self, words, folder, **variables):
        """Return the process of a command that runs in a folder."""
        with Path(folder, "log").open("w") as log:
            variables = environment(**self.variables | variables)
            return subprocess.Popen(
                _command(words), cwd=folder, env=variables, stdout=log, stderr=log
            )

    def picalert(self, tables):
        """Return picalert-tags without its user tags, in the format that this commit writes."""
        dataset = self.folder / "picalert"
        if not dataset.exists():
            labels, entities = (tables.resolve() / name for name in ("labels.csv", "entities.csv"))
            words = ["data", "import", labels, "--entities", entities, "--out", dataset]
            self.run(words, self.folder)
        return dataset


def _command(words):
    return [sys.executable, "-m", "privtune.cli", *map(str, words)]
