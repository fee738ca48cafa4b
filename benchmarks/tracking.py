"""What MLflow costs a search of short runs, on a local store and on a server.

    unshare --net sh -c 'ip link set lo up && python benchmarks/tracking.py [local] [server]'

`local` times the whole command, which ends when the last run is logged, with a new SQLite store and
with no MLflow. `server` starts mlflow/serve.sh on PostgreSQL as the tests do, and needs what they
need. It counts the runs that end there in a second, while `privtune report` fills in a search. The
server and its database share the machine's cores with the sender.
"""

import argparse
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import yaml
from common import hardware, record, require_loopback
from sides import LAST_RELEASE, ROOT, Side

SEEDS = 5
SERVER_RUNS = 300
SERVER_WORKERS = 2


def short_runs(count, epochs, folder):
    """Write a spec of so many runs, and return the command that trains them."""
    rates = np.geomspace(1e-3, 1e-2, count // SEEDS).tolist()
    space = {"lr": rates, "depth": 1, "width": 4, "max_epochs": epochs}
    Path(folder, "spec.yaml").write_text(yaml.safe_dump({"seeds": SEEDS, "space": space}))
    return ["run", "spec.yaml", "--data=demo", "--out=out"]


def local(scratch, args):
    side = Side("HEAD", scratch / "local")

    def timed(runs, uri):
        with tempfile.TemporaryDirectory() as folder:
            return side.run(short_runs(runs, 2, folder), folder, MLFLOW_TRACKING_URI=uri)

    timed(SEEDS, "none")  # This compiles the kernels.
    store = scratch / "new.db"
    without, with_mlflow = timed(args.runs, "none"), timed(args.runs, f"sqlite:///{store}")

    with closing(sqlite3.connect(store)) as database:
        query = "SELECT count(DISTINCT run_uuid) FROM metrics WHERE key = 'curves/train_loss'"
        (logged,) = database.execute(query).fetchone()
    assert logged == args.runs, f"only {logged} runs have their curves in MLflow"

    print(f"{args.runs:,} runs: {without:.1f} s with no MLflow, {with_mlflow:.1f} s with it")
    what = f"time of {args.runs:,} short runs with a local MLflow"
    record(what, "synthetic", "no MLflow", with_mlflow / without, 1.25, at_most=True)


def logging_rate(side, lab, cursor):
    """Return the seeds' runs that end in a second, from the first tenth of them to the last."""
    query = """
        SELECT count(*) FROM runs
        WHERE status = 'FINISHED' AND name LIKE '% seed=%'"""

    def count():
        cursor.execute(query)
        return cursor.fetchone()[0]

    with tempfile.TemporaryDirectory() as folder:
        side.run(short_runs(SERVER_RUNS, 20, folder), folder, MLFLOW_TRACKING_URI="none")
        before = count()
        counts, times = [0], [time.perf_counter()]
        with side.start(["report", "out"], folder, **lab.variables) as process:
            while counts[-1] < SERVER_RUNS:
                assert process.poll() is None, Path(folder, "log").read_text()
                time.sleep(0.2)
                counts.append(count() - before)
                times.append(time.perf_counter())

    first = np.searchsorted(counts, SERVER_RUNS // 10)
    rate = (counts[-1] - counts[first]) / (times[-1] - times[first])
    print(f"{side.commit:10}{rate:6.1f} runs a second", flush=True)
    return rate


def server(scratch, args):
    import psycopg2

    sys.path.append(str(ROOT / "tests/helpers"))
    from lab import empty_lab

    sides = [Side(args.against, scratch / "before"), Side("HEAD", scratch / "now")]
    with empty_lab() as lab:
        lab.start_database()
        lab.start_mlflow(workers=SERVER_WORKERS)
        lab.wait_for_mlflow()
        login = {"user": "mlflow", "password": lab.secrets["PGPASSWORD"], "dbname": "postgres"}
        with closing(psycopg2.connect(host="127.0.0.1", **login)) as database:
            database.autocommit = True
            before, now = (logging_rate(side, lab, database.cursor()) for side in sides)
    what = "runs logged a second to a server on PostgreSQL"
    record(what, "synthetic", sides[0].name, now / before, 0.9)


def main():
    parts = {"local": local, "server": server}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=int, default=10_000, help="for the local store")
    parser.add_argument("--against", default=LAST_RELEASE)
    args = parser.parse_args()
    require_loopback(parser)

    print(hardware())
    for part in args.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch), args)


if __name__ == "__main__":
    main()
