"""The commands, specs and links of the README and docs/."""

import json
import re
import shlex
from pathlib import Path

import pytest
import typer.main
from typer.testing import CliRunner

from privtune import search
from privtune.cli.app import app

from support import ROOT, small_dataset, write_photos

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ELSEWHERE = ("ui", "submit", "jobs", "data fetch")
"""These need a server, and have tests of their own. Here their arguments are only parsed."""


def blocks(language):
    pattern = re.compile(f"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [block for page in PAGES for block in pattern.findall(page.read_text())]


def commands():
    """Yield the arguments of each, with the optional ones in brackets left out."""
    for line in "".join(blocks("sh")).splitlines():
        if line.startswith("privtune "):
            yield shlex.split(re.sub(r" \[--.*?\]| > .*", "", line), comments=True)[1:]


def parse(words):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    return command.make_context("privtune", words).params


def write_users_files():
    names = [f"{number}.jpg" for number in range(24)]
    write_photos("photos", names)
    for folder in ("new-photos", "holiday-photos"):
        write_photos(folder, names[:2])
    tables = {
        "labels": [
            "image,label",
            *(f"{n},{['public', 'private'][at % 2]}" for at, n in enumerate(names)),
        ],
        "entities": ["image,entity", "0.jpg,bed"],
        "scenes": ["image,beach", *(f"{name},1" for name in names)],
    }
    for name, rows in tables.items():
        Path(f"{name}.csv").write_text("\n".join(rows))
    found = {"image_id": 0, "category_id": 1}
    coco = {"categories": [{"id": 1, "name": "bed"}], "annotations": [found]}
    Path("instances.json").write_text(json.dumps(coco))
    Path("yolo/labels").mkdir(parents=True)
    Path("yolo/labels/0.txt").write_text("0 0.5 0.5 0.1 0.1")
    Path("spec.yaml").write_text(next(b for b in blocks("yaml") if "name: regularised" in b))


@pytest.mark.usefixtures("ray_cluster", "no_tracking")
def test_the_commands_run_in_their_order(seeded_models, monkeypatch):
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", "http://127.0.0.1:9")
    write_users_files()
    short = ["--set=max_epochs=2", "--seeds=1"]
    added = {
        "extract": [
            f"--detector={seeded_models['detector']}",
            "--detector-size=128",
            "--scene-model=none",
        ],
        "run": short,
        "reproduce": short,
    }
    for number, words in enumerate(dict.fromkeys(map(tuple, commands()))):
        words = list(words)
        options = parse(words.copy())
        if " ".join(words).startswith(ELSEWHERE):
            if words[0] == "submit":
                parse(list(options["words"]))
            continue
        if options.get("recipe") == "auto":
            words += ["--trials=2"]
        elif options.get("data") and words[0] in ("run", "reproduce"):
            words += [f"--out=runs/{number}"]
        done = CliRunner().invoke(app, words + added.get(words[0], []))
        assert done.exit_code == 0, (words, done.exception, done.output)
    assert Path("predictions.csv").read_text().startswith("image,label,probability")


@pytest.mark.usefixtures("ray_cluster", "no_tracking")
def test_the_specs_and_the_python_example_run(capsys):
    for number, text in enumerate(blocks("yaml")):
        if "my_models" not in text:  # test_adaptive.py runs it
            Path("spec.yaml").write_text(text)
            short = {"seeds": 1, "overrides": {"max_epochs": 2}}
            short |= {"trials": 4} if "trials" in text else {}
            result = search.run("spec.yaml", data=small_dataset(), out=str(number), **short)
            assert set(result.runs["status"]) == {"finished"}
    exec(next(block for block in blocks("python") if "search.run" in block))
    assert "val_balanced_accuracy_mean" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.is_file()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]
