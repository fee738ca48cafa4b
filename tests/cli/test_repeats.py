"""An option that is given twice."""

import pytest
from typer.main import get_command

from privtune.cli.app import app
from privtune.core import InputError
from privtune.search.spec.loading import load_spec, parse_overrides

ROOT = get_command(app)


def commands(group):
    for command in group.commands.values():
        yield from commands(command) if hasattr(command, "commands") else [command]


def parsed(*words):
    return ROOT.commands["reproduce"].make_context("reproduce", list(words)).params


@pytest.mark.parametrize("command", list(commands(ROOT)), ids=lambda command: command.name)
def test_every_option_that_takes_one_value_refuses_two(command):
    options = [one for one in command.params if one.param_type_name == "option"]
    for option in (one for one in options if not one.multiple):
        name = option.opts[0]
        if option.is_flag and not option.secondary_opts:
            continue
        words = [name, *option.secondary_opts] if option.is_flag else [name, "1", f"{name}=2"]
        with pytest.raises(InputError, match=name):
            command.make_context(command.name, words)


def test_submit_refuses_two_values_for_the_command_that_it_submits():
    words = ["submit", "--address=http://127.0.0.1:9", "reproduce", "--seeds=1", "--seeds=2"]
    with pytest.raises(InputError, match="--seeds"):
        ROOT.main(words, standalone_mode=False)


def test_the_same_value_twice_counts_once():
    once = ["--cpus-per-pack=1", "--no-racing", "--retry-failed", "--out", "a"]
    assert parsed(*once, *once, "--cpus-per-pack", "1") == parsed(*once)


def test_a_key_may_be_set_twice_only_to_the_same_value():
    assert parse_overrides(["width=[8,16]", "Width=[8, 16]"]) == {"width": ["8", "16"]}
    with pytest.raises(InputError, match=r"--set Batch-Size: .*different values"):
        parse_overrides(["batch_size=8", "Batch-Size=16"])


@pytest.mark.parametrize(
    ("spec", "overrides"),
    [
        ({"space": {}}, {"lr": 0.1, "LR": 0.2}),
        ({"space": {"lr": 0.1, "LR": 0.2}}, {}),
        ({"space": {}, "seeds": 1, "Seeds": 2}, {}),
    ],
)
def test_two_spellings_of_a_key_in_python_must_agree(spec, overrides):
    with pytest.raises(InputError, match="one key, with different values"):
        load_spec(spec, overrides=overrides)
