"""Run the benchmarks, and print the ratios that docs/performance.md gives.

    unshare --net sh -c 'ip link set lo up && python benchmarks/table.py --real-data DIR'

DIR holds picalert-tags, finevip-tags, nci1 and coco-photos. Name groups to run only those. The
scripts' own output goes to standard error, so that standard output is the table alone. Keep the
machine otherwise idle.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import ROWS_VARIABLE, require_loopback

from privtune.features import import_tables

FEW_SEEDS = "--plain-seeds 1 --vmap-seeds 0"
GROUPS = {
    "grid": ["command.py"],
    "release": [
        "release.py dropout auto --picalert {tables}",
        "release.py gnn-design gpa-design --seeds 1",
    ],
    "tracking": ["tracking.py"],
    "without-ray": ["without_ray.py"],
    "trainer": [
        "trainer.py mlp-grid --max-epochs 20 --plain-seeds 1",
        f"trainer.py tags-dropout --data {{picalert}} --max-epochs 20 {FEW_SEEDS}",
    ],
    "graphs": ["graphs.py {nci1}"],
    "labels": ["labels.py {finevip}"],
    "overheads": ["overheads.py"],
    "racing": ["racing.py"],
    "growth": ["growth.py images", "scale.py"],
    "extraction": ["extraction.py speed {photos}"],
}


def table_row(script, what, data, against, ratio):
    figure = f"{ratio:.{2 if ratio < 2 else 1}f}×"
    return f"| {what} | {data} | {against} | {figure} | `{script}` |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(GROUPS), help=", ".join(GROUPS))
    parser.add_argument("--real-data", type=Path, required=True, metavar="DIR")
    args = parser.parse_args()
    require_loopback(parser)
    if unknown := set(args.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")

    print("| what is measured | data | against | ratio | script |")
    print("|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        tables = args.real_data.resolve() / "picalert-tags"
        picalert = Path(scratch, "picalert-tags")
        files = {"entities": tables / "entities.csv", "tags": tables / "user-tags.csv"}
        import_tables(tables / "labels.csv", **files, out=picalert)
        molecules, nci1 = args.real_data.resolve() / "nci1", Path(scratch, "nci1")
        files = {name: molecules / f"{name}.csv" for name in ("entities", "relations")}
        import_tables(molecules / "labels.csv", **files, positive="class1", out=nci1)
        photos = args.real_data.resolve() / "coco-photos/photos"

        rows = Path(scratch, "rows")
        for command in (command for group in args.groups for command in GROUPS[group]):
            places = {"tables": tables, "picalert": picalert, "nci1": nci1, "photos": photos}
            places["finevip"] = args.real_data.resolve() / "finevip-tags"
            script, *words = (word.format(**places) for word in command.split())
            rows.write_text("")
            subprocess.run(
                [sys.executable, Path(__file__).with_name(script), *words],
                env=os.environ | {ROWS_VARIABLE: str(rows)},
                stdout=sys.stderr,
                check=True,
            )
            for line in rows.read_text().splitlines():
                print(table_row(script, *json.loads(line)), flush=True)


if __name__ == "__main__":
    main()
