"""The commands, specs and links of the README and docs/."""

import dataclasses
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer.main
from typer.testing import CliRunner

from privtune import search
from privtune.cli.app import app
from privtune.dataset.dataset import Tagging
from privtune.features import import_tables

from embedding_support import siglip
from support import ROOT, real_data, small_dataset, write_photos

FILES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "".join(file.read_text() for file in FILES)
TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
(STEERING,) = re.findall(r"^## Change the spec\n.*?(?=^## )", MANUAL, re.DOTALL | re.MULTILINE)
OTHER_TEXT = MANUAL.replace(TUTORIAL, "").replace(STEERING, "")
"""The manual without the two examples that need data of their own."""
ELSEWHERE = ("ui", "submit", "jobs", "data fetch", "doctor --address")
"""These need a server, and have tests of their own. Here their arguments are only parsed."""


def blocks(language, text=MANUAL):
    return re.findall(f"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(text):
    """Yield the arguments of each, with the optional ones in brackets left out."""
    for line in "".join(blocks("sh", text)).splitlines():
        if line.startswith("privtune "):
            yield shlex.split(re.sub(r" \[--.*?\]| > .*", "", line), comments=True)[1:]


def parse(words):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    return command.make_context("privtune", words).params


def write_users_files(classes=("public", "private")):
    names = [f"{number}.jpg" for number in range(24)]
    write_photos("photos", names)
    for folder in ("new-photos", "holiday-photos"):
        write_photos(folder, names[:2])
    tables = {
        "labels": [
            "image,label",
            *(f"{n},{classes[at % 2]}" for at, n in enumerate(names)),
        ],
        "entities": ["image,entity", "0.jpg,bed"],
        "tags": ["image,tags", "0.jpg,party cake candles", "1.jpg,beach"],
        "published": ["image,label", *(f"{n},{classes[at % 2]}" for at, n in enumerate(names))],
        "scenes": ["image,beach", *(f"{name},1" for name in names)],
    }
    for name, rows in tables.items():
        Path(f"{name}.csv").write_text("\n".join(rows))
    found = {"image_id": 0, "category_id": 1}
    images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
    coco = {"images": images, "categories": [{"id": 1, "name": "bed"}], "annotations": [found]}
    Path("instances.json").write_text(json.dumps(coco))
    Path("yolo/labels").mkdir(parents=True)
    Path("yolo/labels/0.txt").write_text("0 0.5 0.5 0.1 0.1")
    Path("spec.yaml").write_text(next(b for b in blocks("yaml") if "name: regularised" in b))


def with_options(words, *options):
    """Return a command with these `--name=value` options in place of any that it has."""
    line = shlex.join(words)
    for option in options:
        name = option.partition("=")[0]
        line = re.sub(f" {name}[ =]\\S+", "", line)
    return [*shlex.split(line), *options]


def run_shortened(words, seeded_models):
    """Run a command with small seeded networks. A search gets two epochs, one seed and no Ray."""
    if words[0] == "extract":
        detector = [f"--detector={seeded_models['detector']}", "--detector-size=128"]
        words = with_options(words, *detector, "--scene-model=none")
        if {"--image-model", "--concepts"} & set(words):
            folder = Path("siglip")
            model = folder if folder.exists() else siglip(folder)
            words = with_options(words, f"--image-model=hf:{model}")
    elif words[0] in ("run", "reproduce"):
        words = [*with_options(words, "--seeds=1", "--workers=0"), "--set=max_epochs=2"]
    elif "--accuracy" in words:
        words = with_options(words, "--accuracy=0.01")  # Four validation images assure little.
    done = CliRunner().invoke(app, words)
    assert done.exit_code == 0, (words, done.exception, done.output)


def test_every_command_has_arguments_that_exist(monkeypatch):
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", "http://127.0.0.1:9")
    all_commands = list(commands(MANUAL))
    assert len(all_commands) > 20
    for words in all_commands:
        options = parse(words.copy())
        if words[0] == "submit":
            parse(list(options["words"]))


@pytest.mark.system
@pytest.mark.usefixtures("ray_cluster", "no_tracking")
def test_the_commands_run_in_their_order(seeded_models):
    write_users_files()
    for number, words in enumerate(dict.fromkeys(map(tuple, commands(OTHER_TEXT)))):
        words = list(words)
        if " ".join(words).startswith(ELSEWHERE):
            continue
        options = parse(words.copy())
        if options.get("data") == "grown":
            shutil.copytree("mine", "grown")
        if options.get("recipe") == "auto":
            words = with_options(words, "--trials=2")
        elif options.get("data") and words[0] in ("run", "reproduce"):
            words = with_options(words, f"--out=runs/{number}")
        run_shortened(words, seeded_models)
    assert Path("predictions.csv").read_text().startswith("image,label,probability")


@pytest.mark.system
@pytest.mark.usefixtures("ray_cluster", "no_tracking")
def test_the_tutorial_runs_from_photos_to_an_explanation(seeded_models):
    write_users_files(classes=("no people", "people"))
    Path("first.yaml").write_text(blocks("yaml", TUTORIAL)[0])
    for words in commands(TUTORIAL):
        run_shortened(words, seeded_models)
    assert len(Path("runs/raced/summary.csv").read_text().splitlines()) == 1 + 18
    assert "people" in Path("predictions.csv").read_text()
    assert Path("runs/raced/explanation/overall.png").is_file()


@pytest.mark.system
@pytest.mark.usefixtures("no_tracking")
def test_the_specs_and_the_python_example_run(capsys):
    data = small_dataset()
    tagging = Tagging.ordered(["sky", "family"], range(len(data.images)), data.labels)
    data = dataclasses.replace(data, words={"tags": tagging})
    for number, text in enumerate(blocks("yaml", OTHER_TEXT + TUTORIAL)):
        if "my_models" not in text:  # test_adaptive.py runs it
            Path("spec.yaml").write_text(text)
            short = {"seeds": 1, "workers": 0, "overrides": {"max_epochs": 2}}
            short |= {"trials": 4} if "trials" in text else {}
            result = search.run("spec.yaml", data=data, out=str(number), **short)
            assert set(result.runs["status"]) == {"finished"}
    exec(next(block for block in blocks("python") if "search.run" in block))
    assert "val_balanced_accuracy_mean" in capsys.readouterr().out


@pytest.mark.system
@pytest.mark.usefixtures("no_tracking")
def test_the_example_of_steering_runs_as_written_on_real_data(caplog):
    source = real_data("picalert-tags")
    import_tables(source / "labels.csv", entities=source / "entities.csv", out="picalert")
    own_models = blocks("python", (ROOT / "docs/own-models.md").read_text())
    for block in [*blocks("yaml", STEERING), *own_models]:
        Path(re.match(r"# (\S+)", block)[1]).write_text(block)

    with caplog.at_level("INFO", "privtune"):
        for words in commands(STEERING):
            done = CliRunner().invoke(app, [*words, "--workers=0"])
            assert done.exit_code == 0, (words, done.exception, done.output)
    said = [f"{message}\n" for message in caplog.messages if " reused, " in message]
    assert ["".join(said)] == blocks("text", STEERING)

    summary = pd.read_csv("runs/loop/summary.csv")
    assert summary["model"].value_counts().to_dict() == {"mlp": 6, "my_graphs:GCN": 2}
    assert (summary["test_balanced_accuracy_mean"] > 0.77).all()
    back = search.run("tpe.yaml", data="picalert", out="runs/loop", workers=0)
    assert (back.trained, len(back.summary)) == (0, 6 + 8)


def example_file(name):
    """Run the Python block that starts with this file's name, and return what it defines."""
    defined = {}
    exec(next(block for block in blocks("python") if block.startswith(f"# {name}\n")), defined)
    return defined


def test_the_example_measure_weighs_the_images():
    brier = example_file("lab_measures.py")["BRIER"]
    margins = np.log([1, 3])  # the probabilities 0.5 and 0.75
    scores = brier.function(np.array([0, 1]), margins, np.array([[1, 0], [0, 2]]))
    assert scores == pytest.approx([0.5**2, 0.25**2])


def test_the_example_source_reads_logarithms():
    colours = example_file("palette.py")["COLOURS"]
    counts = np.array([[0], [9], [99]], np.float32)
    low, middle, high = colours.encode(counts, *colours.fit(counts))[:, 0]
    assert high > 0
    assert (low, middle) == pytest.approx((-high, 0), abs=1e-5)


@pytest.mark.parametrize("page", FILES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.is_file()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]
