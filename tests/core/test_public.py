"""The Python API: signatures, documented arguments, and messages in Python's terms."""

import importlib.metadata
import inspect
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from privtune import features, search
from privtune.cli.app import app
from privtune.core.flags import as_arguments

pytestmark = pytest.mark.usefixtures("no_tracking")
NAMED = [getattr(package, name) for package in (search, features) for name in package.__all__]
FUNCTIONS = list(filter(inspect.isfunction, NAMED))
RULE = {"seeds": 1, "space": {"model": "person-rule"}}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_argument_is_named_documented_and_checked(function):
    parameters = inspect.signature(function).parameters
    arguments = inspect.getdoc(function).partition("Args:")[2].partition("\n\n")[0]
    heads = re.findall(r"^    ((?:\w+,\s+)*\w+):", arguments, re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(heads))) == set(parameters)

    for name in parameters:
        others = {key: "text" for key, other in parameters.items() if other.default is other.empty}
        if function is features.save_dataset:
            others["dataset"] = features.demo_dataset()
        with pytest.raises(TypeError, match=f"`{name}`"):
            function(**others | {name: object()})
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        (search.reproduce, search.run),
        (search.submit, search.run),
        (features.submit_extraction, features.extract),
    ],
)
def test_functions_that_share_arguments_have_them_all_with_the_same_defaults(outer, inner):
    def defaults(function):
        parameters = inspect.signature(function).parameters.values()
        unshared = ("recipe", "spec", "address", "on_progress")
        return {each.name: each.default for each in parameters if each.name not in unshared}

    assert defaults(outer) == defaults(inner)


@pytest.mark.parametrize(
    ("arguments", "error", "named"),
    [
        ({"workers": "2"}, TypeError, "`workers`"),
        ({"workers": 1.5}, TypeError, "`workers`"),
        ({"racing": "no"}, TypeError, "`racing`"),
        ({"worker": 2}, TypeError, "'worker'.*'workers'"),
        ({"workers": np.int64(-1)}, ValueError, "workers=-1"),
        ({"gpus_per_pack": 2}, ValueError, "gpus_per_pack=2"),
        ({"overrides": {"depht": 2}}, ValueError, r"overrides\['depht'\]"),
        ({"seeds": 0}, ValueError, "seeds"),
        ({"seeds": "many"}, ValueError, "seeds"),
        ({"time": "soon"}, ValueError, "time"),
        ({"register": "a/b"}, ValueError, "`register`"),
    ],
)
def test_a_wrong_argument_is_named_as_python_writes_it(arguments, error, named):
    with pytest.raises(error, match=named) as raised:
        search.reproduce("mlp-grid", data="demo", **arguments)
    assert "--" not in str(raised.value)


def test_log_lines_and_errors_of_other_functions_name_arguments_too(caplog):
    caplog.set_level("INFO", "privtune")
    search.run(RULE, data="demo", time=0.001, workers=0, out="out")
    search.run(RULE, data="demo", time=0.001, workers=0, out="out")
    assert "`time`" in caplog.text

    labels = pd.DataFrame({"image": ["a", "b"], "label": ["cat", "dog"]})
    with pytest.raises(ValueError, match="`positive`"):
        features.import_tables(labels)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Choose another --out.", "Choose another `out`."),
        ("so --names plays no part", "so `names` plays no part"),
        ("--size huge: unknown.", "size='huge': unknown."),
        ("Use --folds 5, or --fold-column none.", "Use folds=5, or columns={'fold': 'none'}."),
        ("Say --confidences after-box.", "Say confidences='after-box'."),
        ("--with regions needs a detector", "extras=['regions'] needs a detector"),
        ("Give them with --tags FILE.", "Give them with tags=FILE."),
        ("run `privtune report runs/a --register NAME`", "run `report('runs/a', register=NAME)`"),
        ("`privtune data import --scenes`", "`import_tables(scenes=...)`"),
        ("my --best photos/a--b.jpg: '--x' is no label", None),
    ],
)
def test_flags_become_arguments_and_users_text_stays(message, expected):
    assert as_arguments(message, {"photos": "my --best photos"}) == (expected or message)


def test_a_command_names_its_flag():
    result = CliRunner().invoke(app, ["reproduce", "mlp-grid", "--data=demo", "--workers=-1"])
    assert "--workers -1" in str(result.exception)


def test_the_version_is_printed():
    result = CliRunner().invoke(app, ["--version"])
    assert result.exit_code == 0
    assert result.stdout.split() == ["privtune", importlib.metadata.version("privtune")]
