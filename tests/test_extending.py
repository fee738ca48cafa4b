"""Another package adds sources and a family, each with one definition and one entry point."""

import dataclasses
import json
import os
import sys
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

from privtune import search
from privtune.core import InputError
from privtune.core.errors import PrivtuneError
from privtune.dataset.sources import SOURCES, VectorSource
from privtune.features import import_tables, open_dataset
from privtune.inference.card import ModelCard
from privtune.inference.serving.requirements import requirements_of
from privtune.models.catalog import families
from privtune.results.tracking.privacy import private_content
from privtune.search.spec.loading import load_spec
from privtune.search.spec.recipes import recipe_path
from privtune.search.spec.unions import with_unions_of

from serving_support import saved_model
from support import privtune, small_dataset, stored_model

PACKAGE = '''
import math
from dataclasses import dataclass

import numpy as np
from torch import nn

from privtune.dataset.sources import VectorSource, WordSource
from privtune.models.config import Config, Size, key
from privtune.models.inputs.input_key import Input
from privtune.models.inputs.joint import flat_features
from privtune.models.inputs.nodes import NodeFeatures


class PixelCounts(VectorSource):
    """Counts span several orders of magnitude, so a model reads their logarithms."""

    def fit(self, training):
        return super().fit(np.log1p(training))

    def encode(self, values, shift, scale):
        return super().encode(np.log1p(values), shift, scale)


COLOURS = PixelCounts("colours")
SIGNS = WordSource("signs")


@dataclass(frozen=True)
class Bottleneck(Config):
    model = "bottleneck"

    width: int = key(2, ge=1, le=64)
    input: Input = "all"

    def features(self):
        return flat_features(self.input, NodeFeatures(False, self.normalize, self.top_entities))

    def build(self, encoder):
        inputs = math.prod(encoder.shape)
        return nn.Sequential(nn.Flatten(), nn.Linear(inputs, self.width), nn.Linear(self.width, 2))

    def size(self, examples):
        inputs = self.features().width(examples)
        return Size(weights=inputs * self.width, activations=inputs, cost=inputs * self.width)
'''
ENTRY_POINTS = """
[privtune.sources]
colours = palette:COLOURS
signs = palette:SIGNS

[privtune.families]
bottleneck = palette:Bottleneck
"""
QUICK = {"model": "bottleneck", "lr": 0.05, "batch_size": 16, "max_epochs": 8}


def forget_installed_packages():
    for registry in (SOURCES, families()):
        vars(registry).pop("_installed", None)


@pytest.fixture(autouse=True)
def site(tmp_path_factory, monkeypatch):
    """Lay the package out as pip would, on the path of this process and of those that it starts."""
    site = tmp_path_factory.mktemp("site")
    (site / "palette.py").write_text(PACKAGE)
    info = site / "palette-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: palette\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)

    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    forget_installed_packages()
    yield site
    sys.modules.pop("palette", None)
    forget_installed_packages()


def tables(images=240):
    """The colour `skin` tells the class, and the sign `exit` hints at it. Entities do not."""
    rng = np.random.default_rng(0)
    private = np.arange(images) % 2
    names = pd.DataFrame({"image": [f"photo-{number}" for number in range(images)]})
    colours = np.exp(4 + rng.normal(size=(images, 3)) + 5 * np.outer(private, [1, 0, 0])).round()
    return {
        "labels": names.assign(label=np.where(private, "private", "public")),
        "entities": names.assign(entity=rng.choice(["cat", "dog"], images)),
        "colours": names.join(pd.DataFrame(colours, columns=["skin", "sky", "grass"])),
        "signs": names.assign(
            tag=np.where(rng.random(images) < 0.7 - 0.4 * private, "exit", "inn")
        ),
    }


def imported(out=None, **changed):
    given = tables() | changed
    return import_tables(
        given.pop("labels"), entities=given.pop("entities"), sources=given, out=out
    )


@pytest.mark.system
def test_a_search_its_report_and_predict_use_what_the_package_adds(no_tracking):
    for name, table in tables().items():
        table.to_csv(f"{name}.csv", index=False)
    further = ["--source", "colours=colours.csv", "--source", "signs=signs.csv"]
    made = privtune(
        "data", "import", "labels.csv", "--entities", "entities.csv", *further, "--out", "data"
    )
    assert "2 signs, 3 colours" in made.stdout

    space = QUICK | {"input": ["entities", "entities+signs", "all"]}
    Path("spec.yaml").write_text(json.dumps({"seeds": 3, "space": space}))
    privtune("run", "spec.yaml", "--data", "data", "--out", "out", "--workers", 1)
    assert set(pd.read_parquet("out/runs.parquet")["status"]) == {"finished"}
    assert pd.read_csv("out/summary.csv")["configuration"][0] == "bottleneck input=all"

    Path("out/report.html").unlink()
    search.report("out")
    assert "colours (+" in Path("out/report.html").read_text()

    privtune("predict", "out/model", "data", "--to", "predictions.csv")
    predictions = pd.read_csv("predictions.csv").merge(tables()["labels"], on="image")
    assert (predictions["label_x"] == predictions["label_y"]).mean() > 0.9


@pytest.mark.system  # An explanation's libraries are slow to load.
def test_the_sources_are_stored_matched_by_name_and_explained():
    dataset = imported("data")
    assert open_dataset("data").names == {
        "signs": ["exit", "inn"],
        "colours": ["grass", "skin", "sky"],
    }
    assert stored_model(QUICK, dataset, "out").test.balanced_accuracy > 0.9

    colours = tables()["colours"]
    expected = search.predict("out", "data")
    assert search.predict("out", imported(colours=colours.assign(sand=1))).equals(expected)
    with pytest.raises(InputError, match="no colour 'sky'"):
        search.predict("out", imported(colours=colours.drop(columns="sky")))
    with pytest.raises(InputError, match=r"no signs.*sources=\{'signs': FILE\}"):
        search.predict("out", dataclasses.replace(dataset, words={}))

    explanation = search.explain("out", data=dataset)
    assert explanation.overall.iloc[0][["source", "entity"]].tolist() == ["colours", "skin"]


@pytest.mark.system  # MLflow is slow to load.
def test_a_served_model_takes_the_sources_in_a_request():
    dataset = imported()
    served = mlflow.pyfunc.load_model(saved_model(QUICK, dataset, "served"))
    first = {
        name: table.set_index("image").loc[dataset.images[0]] for name, table in tables().items()
    }
    row = {
        "entities": [first["entities"]["entity"]],
        "colours": first["colours"][["grass", "skin", "sky"]].tolist(),
        "signs": [first["signs"]["tag"].upper(), "never seen"],
    }
    answer = served.predict(pd.DataFrame([row])).iloc[0]
    expected = search.predict("served/search", dataset)["probability"][0]
    assert answer["probability"] == pytest.approx(expected, abs=1e-6)
    assert answer["unknown_signs"] == 1


def test_a_model_needs_the_package_and_keeps_its_words_private(site):
    stored_model(QUICK, imported("data"), "out")
    card = ModelCard.read(Path("out/model"))
    assert "palette==1.0" in requirements_of(card, Path("out/model")).pins
    assert "signs" in private_content(card)

    (site / "palette-1.0.dist-info/entry_points.txt").unlink()
    forget_installed_packages()
    with pytest.raises(InputError, match="source colours, which no installed package adds"):
        search.predict("out/model", "data")
    with pytest.raises(InputError, match="no installed package adds the dataset's source"):
        stored_model({"model": "svm", "input": "all", "c": 1}, "data", "all")
    assert not stored_model({"model": "svm", "input": "entities", "c": 1}, "data", "named").error


def test_auto_has_the_new_sources_only_for_a_dataset_that_has_them():
    auto = load_spec(recipe_path("auto"))
    for block in with_unions_of(imported(), auto).space.blocks:
        assert {"colours", "entities+colours+signs"} <= set(block["input"])
    assert {
        len(block["input"]) for block in with_unions_of(small_dataset(), auto).space.blocks
    } == {63}


@pytest.mark.parametrize(
    ("name", "cause"), [("colors", "Did you mean 'colours'"), ("image", r"extras=\['image")]
)
def test_only_a_further_source_that_is_installed_is_imported(name, cause):
    with pytest.raises(InputError, match=cause):
        imported(**{name: tables()["colours"]})


def test_a_name_that_would_clash_is_refused(site):
    with pytest.raises(InputError, match="'splits'"):
        VectorSource("splits")

    points = site / "palette-1.0.dist-info/entry_points.txt"
    points.write_text(ENTRY_POINTS.replace("bottleneck =", "funnel ="))
    with pytest.raises(PrivtuneError, match=r"funnel .* calls itself bottleneck"):
        load_spec({"space": {"model": "funnel"}})
