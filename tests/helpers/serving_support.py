"""Logged models, and environments that have their requirements and nothing else."""

import base64
import importlib.metadata
import json
import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import numpy as np
from packaging.requirements import Requirement

from privtune.inference.serving import flavor

from applying_support import tags_of
from support import stored_model

_PREDICT = """
import json, sys, mlflow, pandas as pd
answers = {}
for folder, rows in json.load(sys.stdin).items():
    model = mlflow.pyfunc.load_model(folder)
    assert len(model.predict(model.input_example).dropna(subset="label")) > 0
    answers[folder] = model.predict(pd.DataFrame(rows)).to_dict("records")
print(json.dumps(answers))
"""


def saved_model(keys, dataset, folder):
    """Train a model into `folder/search`, and return the folder of its MLflow model."""
    folder = Path(folder).absolute()
    folder.mkdir(exist_ok=True)
    stored_model(keys, dataset, folder / "search")
    flavor.save_model(folder / "mlflow", folder / "search/model")
    return folder / "mlflow"


def rows_of(dataset, count):
    """Return a dataset's first images as the rows of a request."""
    found, scenes = dataset.detections, dataset.vectors["scenes"].array()
    return [
        {
            "entities": np.take(dataset.entities, found.entity[found.image == image]).tolist(),
            "confidences": found.confidence[found.image == image].tolist(),
            "scenes": scenes[image].tolist(),
            **({"tags": tags_of(dataset, image)} if dataset.words else {}),
        }
        for image in range(count)
    ]


def data_uri(photo):
    return f"data:image/png;base64,{base64.b64encode(photo.read_bytes()).decode()}"


def payloads_of(rows):
    """Return the same rows in each form that a request may have."""
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    split = {"columns": list(columns), "data": [list(row.values()) for row in rows]}
    payloads = [{"dataframe_records": rows}, {"dataframe_split": split}]
    return payloads + [{name: form} for name in ("instances", "inputs") for form in (rows, columns)]


def clean_environment(model, folder):
    """Make what `pip install -r requirements.txt` would, from links to the installed packages.

    Returns:
        The variables under which `python` and `uvicorn` are that environment's.
    """
    folder = Path(folder).absolute()
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))

    pins = map(Requirement, Path(model, "requirements.txt").read_text().splitlines())
    for distribution in _with_dependencies(pins):
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():
                (packages / name).symlink_to(distribution.locate_file(name))

    uvicorn = folder / "bin/uvicorn"
    uvicorn.write_text('#!/bin/sh\nexec python -m uvicorn "$@"\n')
    uvicorn.chmod(0o755)
    variables = os.environ | {"PATH": f"{folder / 'bin'}:{os.defpath}", "PYTHONPATH": ""}

    for module in ("privtune", "ray"):
        command = ["python", "-c", f"import {module}"]
        failure = subprocess.run(command, env=variables, cwd=folder, capture_output=True).stderr
        assert b"ModuleNotFoundError" in failure
    return variables


def predict_in(variables, rows_by_model):
    """Load MLflow models in an environment, and return each one's answers to its rows."""
    request = json.dumps({str(model): rows for model, rows in rows_by_model.items()})
    command = ["python", "-c", _PREDICT]
    done = subprocess.run(command, input=request, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return list(json.loads(done.stdout.splitlines()[-1]).values())


def _with_dependencies(requirements):
    waiting, found = list(requirements), {}
    while waiting:
        requirement = waiting.pop()
        distribution = importlib.metadata.distribution(requirement.name)
        assert requirement.specifier.contains(distribution.version, prereleases=True), requirement
        for extra in ("", *requirement.extras):
            if (requirement.name, extra) not in found:
                found[requirement.name, extra] = distribution
                for needed in map(Requirement, distribution.requires or ()):
                    if not needed.marker or needed.marker.evaluate({"extra": extra}):
                        waiting.append(needed)
    return found.values()
