"""Inputs past the limits are refused with little memory and time."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

# Each case gets 500 MB beyond the libraries, and ten seconds of CPU.
CAPPED = """
import json, pathlib, resource, sys, time, psutil
from privtune import features, search
from privtune.features.importing.archives import Archives
from privtune.features.extraction.decoding import decode
from contextlib import ExitStack
search.run
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 500 * 2**20, -1))
for call in sys.argv[1:]:
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 10, -1))
    try:
        print(json.dumps(f"accepted: {eval(call)!r:.100}"))
    except Exception as error:
        print(json.dumps(f"{type(error).__name__}: {error}"))
"""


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
    write_bomb("bomb.xlsx", "ipd/dets/batch1/1.json", 1025)
    Image.new("1", (40_000, 40_000)).save("huge.png")
    with Path("huge.csv").open("wb") as file:
        file.truncate(2**31)
    block = pa.table({name: pa.nulls(10**7, pa.int8()) for name in ("image", "label", "split")})
    with pq.ParquetWriter("long.parquet", block.schema) as writer:
        for _ in range(7):
            writer.write_table(block)
    Path("labels.csv").write_text("image,label\n" + "".join(f"{n},{n % 2}\n" for n in range(6)))

    archive = "Archives([pathlib.Path('bomb.xlsx')], kept := ExitStack())"
    cases = {
        "search.run('grid.json', data='demo')": "100,000",
        "search.run('aliases.yaml', data='demo')": "limit of 200,000 values",
        "search.run({'seeds': 10**9, 'space': {}}, data='demo')": "10000",
        "features.import_tables('huge.csv', out='out')": "limit of 1,024 MiB",
        "features.import_tables('bomb.xlsx', out='out')": "limit of 1,024 MiB",
        "features.import_tables('long.parquet', out='out')": "limit of 200,000,000 cells",
        "features.import_tables('labels.csv', entities='deep.json', positive='1', out='out')": (
            "recursion limit"
        ),
        f"{archive}.features['ipd', 'dets']['1'].json()": "limit of 64 MiB",
        "decode(pathlib.Path('huge.png').read_bytes())": "120 megapixels",
    }
    output = subprocess.check_output([sys.executable, "-c", CAPPED, *cases], text=True)
    for line, expected in zip(output.splitlines(), cases.values(), strict=True):
        assert json.loads(line).startswith(("InputError", "UnreadableError"))
        assert expected in line
