"""Inputs past the limits are refused with little memory and time."""

import json
import resource
import subprocess
import sys
import time
import zipfile
from contextlib import ExitStack
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from privtune.dataset.decoding import decode
from privtune.features import import_tables
from privtune.features.importing.archives import Archives
from privtune.search import run

# Writing and reading inputs of more than a gigabyte is slow by nature.
pytestmark = pytest.mark.system


def read_from_archive():
    with ExitStack() as stack:
        return Archives([Path("bomb.zip")], stack).features["vispr", "dets"]["1"].json()


# Each case is a call, and a part of the message with which it must be refused.
CASES = [
    (lambda: run("grid.json", data="demo"), "100,000"),
    (lambda: run("aliases.yaml", data="demo"), "limit of 200,000 values"),
    (lambda: run({"seeds": 10**9, "space": {}}, data="demo"), "10000"),
    (lambda: import_tables("huge.csv", out="out"), "limit of 1,024 MiB"),
    (lambda: import_tables("bomb.xlsx", out="out"), "limit of 1,024 MiB"),
    (lambda: import_tables("long.parquet", out="out"), "limit of 200,000,000 cells"),
    (
        lambda: import_tables("labels.csv", entities="deep.json", positive="1", out="out"),
        "recursion limit",
    ),
    (read_from_archive, "limit of 64 MiB"),
    (lambda: decode(Path("huge.png").read_bytes()), "120 megapixels"),
]


def print_outcomes_under_a_cap():
    """Give each case 500 MB beyond the libraries and ten seconds of CPU, and print its outcome."""
    memory = psutil.Process().memory_info().data + 500 * 2**20
    resource.setrlimit(resource.RLIMIT_DATA, (memory, resource.RLIM_INFINITY))
    for call, _ in CASES:
        seconds = int(time.process_time()) + 10
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, resource.RLIM_INFINITY))
        try:
            outcome = f"accepted: {call()!r:.100}"
        except Exception as error:
            outcome = f"{type(error).__name__}: {error}"
        print(json.dumps(outcome))


def write_bomb(path, member, mebibytes):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(member, "w", force_zip64=True) as file,
    ):
        for _ in range(mebibytes):
            file.write(bytes(2**20))


def test_what_is_too_large_is_refused_under_a_cap():
    thousand = list(range(1, 1001))
    grid = dict.fromkeys(("width", "batch_size", "max_epochs"), thousand)
    Path("grid.json").write_text(json.dumps({"space": grid}))
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(12)]
    Path("aliases.yaml").write_text("\n".join(["a0: &a0 x", *levels]))
    Path("deep.json").write_text('{"images": ' + "[" * 100_000)
    write_bomb("bomb.xlsx", "VISPR/dets/batch1/1.json", 1025)
    Path("bomb.zip").symlink_to("bomb.xlsx")
    Image.new("1", (40_000, 40_000)).save("huge.png")
    with Path("huge.csv").open("wb") as file:
        file.truncate(2**31)
    block = pa.table({name: pa.nulls(10**7, pa.int8()) for name in ("image", "label", "split")})
    with pq.ParquetWriter("long.parquet", block.schema) as writer:
        for _ in range(7):
            writer.write_table(block)
    Path("labels.csv").write_text("image,label\n" + "".join(f"{n},{n % 2}\n" for n in range(6)))

    # The cap would stay on this process, so the cases run in another.
    output = subprocess.check_output([sys.executable, "-P", __file__], text=True)
    for line, (_, expected) in zip(output.splitlines(), CASES, strict=True):
        assert json.loads(line).startswith(("InputError", "UnreadableError"))
        assert expected in line


if __name__ == "__main__":
    print_outcomes_under_a_cap()
