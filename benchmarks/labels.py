"""An MLP search on many labels, against the same search on the commonest of them.

    python benchmarks/labels.py FOLDER

FOLDER is finevip-tags. Each time is that of the whole command with `--workers 0`, in CPU seconds.
Every run takes the same number of epochs.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from common import environment, hardware, record

from privtune.features import import_tables

SPEC = """
seeds: 3
space: {model: mlp, input: tags, depth: [1, 3], width: [16, 64], weighted_loss: true,
        max_epochs: 40, schedule: cosine}
"""


def cpu_seconds(data, folder):
    def so_far():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    started = so_far()
    with tempfile.TemporaryDirectory() as out:
        privtune = Path(sys.executable).with_name("privtune")
        command = [
            privtune,
            "run",
            "spec.yaml",
            f"--data={data}",
            f"--out={out}/out",
            "--workers=0",
        ]
        variables = environment(MLFLOW_TRACKING_URI="none")
        subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
    return so_far() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(hardware())

    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "spec.yaml").write_text(SPEC)
        labels, tags = args.tables / "labels.csv", args.tables / "user-tags.csv"
        many = import_tables(labels, tags=tags, multi_label=True, out=Path(scratch, "many"))
        commonest = many.labels[:, many.labels.sum(axis=0).argmax()]
        one = pd.read_csv(labels).set_index("image").loc[many.images, ["split"]]
        import_tables(one.assign(label=commonest), tags=tags, positive=1, out=Path(scratch, "one"))

        cpu_seconds("one", scratch)  # This compiles the kernels.
        pairs = [[cpu_seconds(d, scratch) for d in ("many", "one")] for _ in range(args.repeats)]

    on_many, on_one = map(statistics.median, zip(*pairs, strict=True))
    print(f"{many.target.summary}: {on_many:.1f} s, one label: {on_one:.1f} s")
    what = f"time of an MLP search on {many.target.summary}"
    record(what, "finevip-tags", "the same search on one", on_many / on_one, 2, at_most=True)


if __name__ == "__main__":
    main()
