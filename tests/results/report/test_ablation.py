"""What a search with `ablate` says before it starts, and reports afterwards."""

from pathlib import Path

import pandas as pd
import pytest

from privtune import search
from privtune.results.report.views import write_views

from report_support import DATA, trained_folder, views_and_page, words

SPEC = {
    "sampler": "random",
    "trials": 6,
    "ablate": ["lr", "depth"],
    "seeds": 1,
    "objective": "val_auc",
    "space": {
        # The first rate is too small to learn anything.
        "lr": [1e-7, 0.02],
        "depth": [1, 2],
        "width": {"low": 8, "high": 32},
        "max_epochs": 4,
    },
}


@pytest.mark.parametrize(("objective", "sign"), [("val_auc", 1), ("val_loss", -1)])
def test_the_table_and_the_page_compare_the_values_setting_by_setting(objective, sign):
    folder = trained_folder(SPEC | {"objective": objective})
    views, page = views_and_page(folder)
    table = pd.read_csv(folder.ablation_file).set_index(["key", "value"])

    by_setting = views.runs.pivot(index=["depth", "width"], columns="lr", values=objective).dropna()
    differences = by_setting[0.02] - by_setting[1e-7]
    row = table.loc["lr", 0.02]
    assert row["settings"] == len(differences) >= 6
    assert row["difference"] == pytest.approx(differences.mean())
    assert row["difference_low"] < row["difference"] < row["difference_high"]
    assert row["rank_1"] == (sign * differences > 0).mean() == 1

    verdict = words(page, "verdict")
    assert "0.02 is better than 1e-07 by" in verdict
    assert "depth: over" in verdict
    assert "lr 1e-07" in words(page, "ablation")
    assert "unfinished" not in verdict


def test_the_paper_gets_the_ablation_and_a_later_grid_drops_it():
    folder = trained_folder(SPEC)
    write_views(folder).write_paper("paper")
    assert "controlled random search" in " ".join(Path("paper/method.tex").read_text().split())
    assert "Holm" in Path("paper/ablation.tex").read_text()
    assert Path("paper/ablation-2-ranks.pdf").is_file()

    write_views(trained_folder({"seeds": 1, "space": {"max_epochs": 1}}))
    assert not folder.ablation_file.exists()


def test_an_ablation_that_was_stopped_says_what_it_cannot_compare():
    _, page = views_and_page(trained_folder(SPEC, max_runs=2))
    verdict = words(page, "verdict")
    assert "lr: one setting cannot show what helps in general." in verdict
    assert "depth: no setting has a result for every value." in verdict


@pytest.mark.system
@pytest.mark.usefixtures("no_tracking")
def test_gnn_space_states_its_cost_and_answers_for_each_key(caplog):
    short = {"max_epochs": 1, "top_entities": 5}
    with caplog.at_level("INFO", "privtune"):
        result = search.reproduce("gnn-space", data=DATA, trials=2, overrides=short, workers=0)

    assert set(result.runs["status"]) == {"finished"}
    assert f"with {result.trained} runs to train. Expect very roughly 1 minute" in caplog.text
    assert caplog.text.index("Expect") < caplog.text.index("Training on")
    keys = ["conv", "prior", "depth", "skip", "aggregation", "batch_norm"]
    assert result.ablation.groupby("key", sort=False).size().to_dict() == dict(
        zip(keys, [5, 3, 3, 3, 3, 2], strict=True)
    )
    assert (
        search.reproduce("gnn-space", data=DATA, trials=1, overrides=short, workers=0).trained == 0
    )
