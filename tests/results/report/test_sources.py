"""What a report says of the sources: what each adds, and Table 8."""

import dataclasses
import re
from pathlib import Path

import pytest

from privtune import search
from privtune.cli.output.search import print_search
from privtune.results.report.views import write_views

from fusion_support import entities_only, with_tags
from report_support import RULES, trained_folder, views_and_page, words

SEVERAL = {"model": "logistic", "c": 0.1, "input": ["entities", "tags", "all"]}


@pytest.mark.usefixtures("no_tracking")
@pytest.mark.parametrize(("objective", "sign"), [("val_auc", 1), ("val_loss", -1)])
def test_a_telling_source_helps_and_a_random_one_is_within_noise(objective, sign, capsys):
    dataset = with_tags(entities_only(held_out=300), telling=False)
    folder = trained_folder({"seeds": 2, "objective": objective, "space": SEVERAL}, dataset)
    views, page = views_and_page(folder)

    entities, tags = views.contents.source_gains
    assert (entities.source, entities.verdict) == ("entities", "helps")
    assert (tags.source, tags.gain.low < 0) == ("tags", True)
    means = sign * views.summary.set_index("input")[f"{objective}_mean"]
    assert entities.gain.difference == pytest.approx(
        means[["entities", "all"]].max() - means["tags"]
    )
    assert entities.best_without == "logistic input=tags"

    assert "entities logistic input=" in words(page, "sources")
    assert "helps is entities (+" in words(page, "answer")
    assert "not probabilities" not in page
    if objective == "val_auc":
        print_search(search.report("out"))
        assert "helps); tags" in " ".join(capsys.readouterr().out.split())


def test_a_search_on_one_input_has_no_such_section():
    assert "What each source" not in views_and_page(trained_folder(RULES))[1]


@pytest.mark.system
@pytest.mark.usefixtures("no_tracking")
def test_table_8_has_our_rows_beside_the_published_ones():
    dataset = with_tags(entities_only())
    result = search.reproduce("multimodal", data=dataset, seeds=2, overrides={"c": 0.1}, workers=0)
    skipped = result.runs.query("status != 'finished'")
    assert set(skipped["model"]) == {"pcnh", "s2p"}

    page = words((result.out / "report.html").read_text())
    gmmf = result.summary.set_index("model").loc["gmmf"]
    ours = f"{100 * gmmf.test_balanced_accuracy_mean:.2f} ± "
    assert f"{ours}{100 * gmmf.test_balanced_accuracy_std:.2f} 82.70 " in page
    for expected in ("cannot be compared", "entities, tags", "not built", "fine-tunes", "78.80"):
        assert expected in page
    assert re.search(r"svm \d in the paper: Concat", page)
    assert re.search(r"pcnh \d skipped", page)

    search.report(result.out, paper="paper")
    table, method = (
        " ".join(Path(f"paper/{name}.tex").read_text().split()) for name in ("comparison", "method")
    )
    for expected in (
        "gmmf & entities, tags &",
        "& published & 77.90",
        "not built",
        "fine-tunes",
    ):
        assert expected in table
    assert "svm (Concat)" in table
    for expected in ("Platt", "gating network", "competence", "all binary"):
        assert expected in method


def test_on_privacyalert_itself_table_8_judges_the_published_figures():
    dataset = with_tags(entities_only())
    dataset = dataclasses.replace(dataset, provenance={"published": "privacyalert"})
    spec = {"seeds": 2, "table": "table-8", "space": {"model": "svm", "input": "concat", "c": 1}}
    table = write_views(trained_folder(spec, dataset)).contents.filled_table
    concat, vilbert = table.rows
    assert not table.published_elsewhere
    assert all(cell.within is not None for cell in concat.cells)
    assert vilbert.problem.startswith("not built")
