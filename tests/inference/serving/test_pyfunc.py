"""The logged model's answers, through the function with which MLflow's server answers a request."""

import json
import re
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.pyfunc import scoring_server
from mlflow.types.schema import Array, ColSpec, DataType, Schema

from privtune import search
from privtune.core import InputError
from privtune.features import open_dataset
from privtune.inference.card import ModelCard

from applying_support import with_every_source
from serving_support import payloads_of, rows_of, saved_model
from support import ROOT, small_dataset

DATA = small_dataset()
ROWS = rows_of(DATA, 12)
ROW = {"entities": ["person"], "confidences": [0.5], "scenes": [0] * 6}


def loaded(keys, folder):
    return mlflow.pyfunc.load_model(saved_model(keys, DATA, folder), suppress_warnings=True)


def ask(model, request):
    body = request if isinstance(request, str) else json.dumps(request)
    schema = model.metadata.get_input_schema()
    answer = scoring_server.invocations(body.encode(), "application/json", model, schema)
    return json.loads(answer.response)["predictions"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def model(folder):
    keys = {
        "input": "entities+scenes",
        "confidence": True,
        "tune_threshold": True,
        "batch_norm": True,
    }
    return loaded(keys | {"dropout": 0.1, "max_epochs": 5, "lr": 0.01}, folder)


def test_every_payload_gets_the_answers_of_predict(model, folder):
    assert len({len(row["entities"]) for row in ROWS}) > 2
    expected = search.predict(folder / "search", DATA)[: len(ROWS)]
    first, *others = [ask(model, payload) for payload in payloads_of(ROWS)]
    assert others == [first] * 5
    assert [answer["label"] for answer in first] == expected["label"].tolist()
    np.testing.assert_allclose(pd.DataFrame(first).probability, expected.probability, atol=1e-6)


@pytest.mark.parametrize("entities", [[], ["person"]])
def test_rows_of_one_length_and_single_rows_are_understood(model, entities):
    row = ROW | {"entities": entities, "confidences": [1] * len(entities), "id": 7}
    (answer,) = ask(model, {"inputs": row})
    for count in (1, 2):
        for payload in payloads_of([row] * count):
            assert ask(model, payload) == [answer] * count
    assert ask(model, {"instances": []}) == []


def test_unknown_entities_play_no_part_and_are_counted(model):
    unknown = ROW | {"entities": ["yeti", "person", "yeti"], "confidences": [0.9, 0.5, 0.9]}
    only_unknown = ROW | {"entities": ["yeti"]}
    plain, counted, from_scenes = ask(model, {"instances": [ROW, unknown, only_unknown]})
    assert list(plain) == model.metadata.get_output_schema().input_names()
    assert plain["unknown_entities"] == 0
    assert counted == plain | {"unknown_entities": 2}
    assert (from_scenes["unknown_entities"], from_scenes["warning"]) == (1, None)


def test_an_answer_that_rests_on_nothing_known_says_so():
    keys = {"model": "svm", "input": "entities+tags", "c": 1, "top_entities": 1}
    folder = saved_model(keys, with_every_source(), "model")
    model = mlflow.pyfunc.load_model(folder, suppress_warnings=True)
    cells = [
        ([], []),
        (["Person", "/m/01g317"], []),
        (["thing-1"], []),
        ([], ["yeti", "#Yeti", "only held out"]),
        (["yeti"], ["yeti"]),
        (["yeti"], ["#New York"]),
        (["person"], ["yeti"]),
    ]
    rows = [{"entities": entities, "tags": tags} for entities, tags in cells]
    answers = ask(model, {"instances": rows})
    counts = [(answer["unknown_entities"], answer["unknown_tags"]) for answer in answers]
    assert counts == [(0, 0), (2, 0), (1, 0), (0, 2), (1, 1), (1, 0), (0, 1)]

    empty, *unknown, by_tag, by_entity = answers
    assert empty["warning"] is by_tag["warning"] is by_entity["warning"] is None
    assert {answer["probability"] for answer in unknown} == {empty["probability"]}
    causes = ["entities, such as 'Person'", "entities,", "tags,", "entities or tags"]
    for answer, cause in zip(unknown, causes, strict=True):
        assert f"none of the image's {cause}" in answer["warning"]


def test_unknown_entities_take_no_place_among_the_surest():
    model = loaded({"model": "svm", "input": "concat", "top_k": 1, "c": 1}, "model")
    rows = [ROW, ROW | {"entities": ["person", "yeti", "yeti"]}, ROW | {"entities": []}]
    alone, outnumbered, empty = (a["probability"] for a in ask(model, {"instances": rows}))
    assert alone == outnumbered != empty


@pytest.mark.parametrize(
    "keys",
    [{"model": "random"}, {"model": "gpa", "privacy_features": "random", "classifier_width": 4}],
    ids=lambda keys: keys["model"],
)
def test_a_model_that_draws_numbers_draws_them_from_the_row(keys):
    model = loaded(keys | {"max_epochs": 1}, "model")
    cells = [row["entities"] for row in ROWS]
    together = ask(model, {"instances": cells})
    assert len({answer["probability"] for answer in together}) > 1
    assert ask(model, {"inputs": cells[::-1]}) == together[::-1]
    alone = [ask(model, {"inputs": [*names[::-1], "yeti"]})[0] for names in cells]
    assert pd.DataFrame(alone).probability.equals(pd.DataFrame(together).probability)


def test_the_threshold_is_a_parameter(model, folder):
    own = ModelCard.read(folder / "search/model").threshold
    assert own != 0.5
    assert [(p.name, p.default) for p in model.metadata.signature.params] == [("threshold", own)]

    default = pd.DataFrame(ask(model, {"instances": ROWS}))
    for threshold in (0, default.probability[3], default.probability.median(), own, 1):
        params = {"threshold": threshold}
        answers = pd.DataFrame(ask(model, {"instances": ROWS, "params": params}))
        assert answers.probability.equals(default.probability)
        assert (answers.label == "private").equals(default.probability > threshold)
        assert model.predict(pd.DataFrame(ROWS), params).equals(answers)
    with pytest.raises(MlflowException, match=r"The threshold is 30\.0"):
        model.predict(pd.DataFrame(ROWS), {"threshold": 30.0})


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ("{", "The request is not JSON"),
        ([ROW], "should be an object with one of"),
        ({"instances": [ROW], "inputs": [ROW]}, "should be an object with one of"),
        ({"instances": [ROW, {"entities": []}]}, "Row 2: it has no confidences"),
        ({"instances": [ROW | {"entities": None}]}, "Row 1: its entities are null, not a list"),
        ({"instances": [ROW | {"entities": "bed"}]}, "its entities are 'bed', not a list"),
        ({"instances": [ROW | {"entities": [3]}]}, "its entities hold 3, not a name"),
        ({"instances": [ROW | {"confidences": [90]}]}, "hold 90, not a number from 0 to 1"),
        ({"instances": [ROW | {"confidences": []}]}, "it has 0 confidences for 1 entities"),
        ({"instances": [ROW, ROW | {"scenes": [1]}]}, "Row 2: it has 1 scenes. The model reads 6"),
        ({"instances": [ROW | {"scenes": [np.nan] * 6}]}, "hold nan, not a finite"),
        ({"inputs": {"entities": [[], []], "scenes": [[1]]}}, "each need one cell for each image"),
        ({"dataframe_split": {"data": []}}, "dataframe_split needs columns"),
        ({"dataframe_split": {"columns": ["entities"], "data": [[]]}}, "one cell for each column"),
        ({"instances": [ROW], "threshold": 0.3}, 'Give the threshold as "params"'),
        ({"instances": [ROW], "params": {"treshold": 0.3}}, "Unknown parameter 'treshold'"),
        ({"instances": [ROW], "params": {"threshold": "0.3"}}, "a number from 0 to 1"),
    ],
)
def test_a_malformed_request_is_refused_with_its_cause(model, request_, message):
    with pytest.raises(MlflowException, match=re.escape(message)) as refusal:
        ask(model, request_)
    assert refusal.value.get_http_status_code() == 400


def test_the_input_example_is_a_valid_request(model, folder):
    answers = ask(model, (folder / "mlflow/serving_input_example.json").read_text())
    assert answers == model.predict(model.input_example).to_dict("records")
    assert len(answers) == 2


def test_damaged_weights_are_refused_by_name(model, folder):
    weights = shutil.copytree(folder / "mlflow", Path("copy")) / "data/model/weights.safetensors"
    content = weights.read_bytes()
    weights.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(InputError, match=r"weights\.safetensors: damaged"):
        mlflow.pyfunc.load_model("copy", suppress_warnings=True)


def test_a_model_that_the_first_release_logged_still_answers():
    stored = ROOT / "tests/stored/v1"
    types = {"entities": "string", "confidences": "double", "scenes": "double"}
    names = ModelCard.read(stored / "search/model").inputs
    inputs = Schema([ColSpec(Array(DataType[types[name]]), name) for name in names])
    outputs = Schema([ColSpec("string", "label"), ColSpec("double", "probability")])
    mlflow.pyfunc.save_model(
        "old",
        loader_module="privtune.search.winner.pyfunc",
        data_path=str(stored / "search/model"),
        signature=ModelSignature(inputs, outputs),
        pip_requirements=["torch"],
    )
    model = mlflow.pyfunc.load_model("old", suppress_warnings=True)

    rows = rows_of(open_dataset(stored / "dataset"), 10)
    expected = pd.read_csv(stored / "predictions.csv")[["label", "probability"]][:10]
    for answers in (model.predict(pd.DataFrame(rows)), ask(model, {"instances": rows})):
        pd.testing.assert_frame_equal(pd.DataFrame(answers)[list(expected)], expected, atol=1e-5)
    with pytest.raises(MlflowException, match="logged without the parameter threshold"):
        ask(model, {"instances": rows, "params": {"threshold": 0.3}})
