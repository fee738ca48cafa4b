"""`privtune report --paper`: what its files say, and that pdflatex compiles them."""

import dataclasses
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from privtune import search
from privtune.cli.app import app
from privtune.core import InputError
from privtune.results.report.latex.escaping import escape
from privtune.results.report.latex.floats import Table, paragraph, table_float
from privtune.results.report.latex.method import method
from privtune.results.report.views import write_views
from privtune.results.store.folder import SearchFolder
from privtune.search.resuming.resume import start_or_resume
from privtune.search.spec.loading import load_spec

from report_support import DATA, RULES, first_release_folder, trained_folder
from support import program, snapshot

pytestmark = pytest.mark.usefixtures("no_tracking")

AWKWARD = r'[50%] a_b & #1 $x^2$ {~} \end{table} <"Zoë"> Łódź ą 私的 да 🙂'


def compiled(folder, file="preview.tex"):
    """Run pdflatex, and return its log."""
    command = [program("pdflatex"), "-halt-on-error", "-interaction=batchmode", "-no-shell-escape"]
    done = subprocess.run([*command, file], cwd=folder, capture_output=True, timeout=120)
    log = Path(folder, file).with_suffix(".log").read_text(errors="replace")
    assert done.returncode == 0, log[-2000:]
    assert "Missing character" not in log
    assert "Float too large" not in log
    return log


def prose(file):
    return " ".join(Path(file).read_text().split())


def method_of(folder):
    contents = write_views(folder).contents
    return method(contents, contents.best)


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("50% a_b & #1 {x}", r"50\% a\_b \& \#1 \{x\}"),
        (r"\input ~", r"\textbackslash{}input \textasciitilde{}"),
        ("one\n\ntwo --- !`", "one two -{}-{}- !{}`"),
        ("Zoe\u0308 ß ±", r"Zo\"{e} \ss{} \ensuremath{\pm}"),
        ("私\0", r"\allowbreak{[}U+79C1{]}\allowbreak{[}U+0000{]}"),
    ],
)
def test_text_stays_text(text, latex):
    assert escape(text) == latex


@pytest.mark.system
@pytest.mark.parametrize("preamble", ["", r"\usepackage[T1]{fontenc}"])
def test_every_character_compiles_in_a_paragraph_a_caption_and_a_cell(preamble):
    characters = "".join(map(chr, [*range(0x500), *range(0x1E00, 0x2300), 0x25CB, 0x25CF]))
    # One sample of the code points is enough, and all of them would take pages.
    settable = [one for one in characters if "U+" not in escape(one)]
    text = " ".join(settable) + AWKWARD
    table = Table(text, ["*", "[a]"], [[one, one] for one in (AWKWARD, "[1]", "*")])
    manifest = first_release_folder().manifest()
    Path("all.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}{preamble}\begin{{document}}"
        + paragraph(text)
        + table_float(manifest, "all", table)
        + r"\end{document}"
    )
    assert "Output written" in compiled(".", "all.tex")


@pytest.mark.system
def test_a_grid_with_awkward_names_compiles_and_is_marked_as_synthetic(caplog):
    dataset = dataclasses.replace(DATA, name=AWKWARD, classes=("*public", AWKWARD))
    space = {"depth": [1, 2], "width": [2, 8], "lr": 0.03, "max_epochs": 3}
    objectives = ["val_loss", "parameters"]
    trained_folder({"name": AWKWARD, "seeds": 2, "objective": objectives, "space": space}, dataset)
    done = CliRunner().invoke(app, ["report", "out", "--paper", "my paper"])
    assert done.exit_code == 0, done.exception
    assert "my paper" in done.output
    assert "code points" in caplog.text

    paper = Path("my paper")
    figures = sorted(paper.glob("*.pdf"))
    assert {"roc", "precision-recall", "calibration", "heat-map-test", "front-parameters"} <= {
        figure.stem for figure in figures
    }
    log = compiled(paper).replace("\n", "")
    for figure in figures:
        assert figure.name in log
        assert not re.search(rb"/Subtype\s*/(Image|Type3)", figure.read_bytes())
    for source in paper.glob("*.tex"):
        assert source.read_text().isascii()
        assert prose(source).count(r"\caption{") == prose(source).count(r"\caption{Synthetic data.")

    for row in search.report("out").summary.itertuples():
        loss = escape(f"{row.val_loss_mean:.3f} ± {row.val_loss_std:.3f}")
        assert f"& 2 & {row.parameters} & {loss} &" in prose(paper / "ranking.tex")
    for claim in ("synthetic dataset", "4 configurations in a grid", "lowest mean validation loss"):
        assert claim in prose(paper / "method.tex")


@pytest.mark.system
def test_one_of_the_papers_tables_compiles_with_one_seed_and_no_synthetic_note():
    dataset = dataclasses.replace(DATA, synthetic=False)
    space = {"model": ["person-rule", "all-private", "s2p"], "max_epochs": 2}
    folder = trained_folder({"seeds": 1, "table": "table-5", "space": space}, dataset)
    views = write_views(folder)
    views.write_paper("paper")

    assert "comparison-size.pdf" in compiled("paper").replace("\n", "")
    assert "all-private & " in prose("paper/comparison.tex")
    assert "& undecided" in prose("paper/ranking.tex")
    assert not any("ynthetic" in file.read_text() for file in Path("paper").glob("*.tex"))


@pytest.mark.system
def test_a_folder_of_the_first_release_compiles_and_claims_no_more_than_it_has(caplog):
    search.report(first_release_folder().path, paper="paper")
    assert "gets no ROC" in caplog.text
    assert "roc.pdf" not in compiled("paper")
    assert "AUC" not in prose("paper/best.tex")

    written = prose("paper/method.tex")
    assert "With privtune 0.1.0, we tried 3 configurations" in written
    assert "Parzen" in written
    assert "lr from 0.01 to 0.1 on a logarithmic scale" in written
    assert "misses most of the noise" in written
    assert "Multi-Bootstrap" not in written


def test_the_method_is_that_of_the_search():
    plain = method_of(trained_folder(RULES, out="plain"))
    for claim in ("161 training, 400 validation", "run with 2 random seeds", "Multi-Bootstrap"):
        assert claim in plain

    grouped = dataclasses.replace(DATA, groups=np.arange(len(DATA.images), dtype=np.int32) // 7)
    space = {"model": "person-rule", "max_people": [1, 2, 3, 4, 50], "tune_threshold": True}
    spec = {"racing": True, "seeds": 2, "folds": 2, "space": space}
    # A group crosses its splits, so only a search that an earlier release has begun can go on.
    start_or_resume(SearchFolder("out"), load_spec(spec), grouped, retry_failed=False)
    raced = method_of(trained_folder(spec, grouped, max_runs=14))
    claims = ("raced", "2 of them had 2", "2-fold", "whole groups", "threshold", "not completed")
    for claim in claims:
        assert claim in raced
        assert claim not in plain
    assert "images of one group, lie in more than one split" in raced
    assert "network" not in plain + raced


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            {},
            "with Adam on the cross-entropy, halved its learning rate whenever its validation "
            "balanced accuracy had not improved for more than 10 epochs, and kept the weights of "
            "the epoch with the best validation balanced accuracy.",
        ),
        (
            {
                "optimizer": "sgd",
                "schedule": "cosine",
                "monitor": "val_auc",
                "label_smoothing": 0.1,
            },
            "with SGD (momentum 0.9) on the cross-entropy with a label smoothing of 0.1, lowered "
            "its learning rate along a cosine over 2 epochs, stopping early if its validation AUC "
            "had not improved for more than 10 epochs, and kept the weights of the epoch with the "
            "best validation AUC.",
        ),
        (
            {"schedule": ["plateau", "constant"], "protocol": "released", "patience": [3, 5]}
            | {"optimizer": "adamw", "momentum": 0.8, "weighted_loss": True},
            "with AdamW (first beta 0.8) on the class-weighted cross-entropy, and kept the weights "
            "of the epoch with the best validation balanced accuracy. According to its schedule, "
            "it held its learning rate constant, stopping early if its validation loss had not "
            "improved for more than 3 or 5 epochs; or it halved its learning rate whenever its "
            "validation loss had not improved for more than 3 or 5 epochs.",
        ),
    ],
)
def test_the_method_has_the_training_choices_that_were_used(keys, expected):
    folder = trained_folder({"seeds": 1, "space": {"model": "s2p", "max_epochs": 2, **keys}})
    assert f"Each network was trained {expected}" in method_of(folder)


@pytest.mark.system  # It draws the figures three times.
def test_our_files_are_replaced_alike_and_the_users_are_not():
    views = write_views(trained_folder(RULES))
    views.write_paper("paper")
    first = snapshot("paper")
    views.write_paper("paper")
    assert snapshot("paper") == first

    Path("paper/method.tex").write_text("My own words.")
    Path("paper/ranking.tex").unlink()
    before = snapshot("paper")
    with pytest.raises(InputError, match=r"method\.tex: privtune did not write this"):
        views.write_paper("paper")
    assert snapshot("paper") == before


def test_a_paper_needs_a_local_folder_and_a_finished_run():
    views = write_views(trained_folder(RULES, max_runs=0))
    Path("file").touch()
    refusals = {"s3://bucket/a": "on this machine", "file": "not a folder", "new": "no run"}
    for directory, cause in refusals.items():
        with pytest.raises(InputError, match=cause):
            views.write_paper(directory)
    assert not Path("new").exists()
