"""MLflow in Chromium at 1280 x 800, under `privtune ui` and on the shared server."""

import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from privtune import search
from privtune.results.store.folder import SearchFolder
from privtune.results.tracking.experiments import open_client
from privtune.results.tracking.saved_views import view_path

from lab import MLFLOW, empty_lab
from support import mlflow_runs, program, small_dataset

pytestmark = pytest.mark.system

WIDTH = 1280
NAME = "<img src=x onerror=alert(1)> [a](b)"
MEAN = "val_balanced_accuracy_mean"
CHOICES = {"optimizer": ["adam", "sgd"], "weighted_loss": [False, True], "max_epochs": 9}
SPACE = [
    {"width": [2, 64], "activation": ["relu", "leaky_relu"], **CHOICES},
    {"model": "svm", "c": [0.1, 1], "class_weights": "balanced"},
    {"model": "s2p", "max_epochs": 9},
]
RACE = {"name": NAME, "seeds": 3, "racing": True, "space": SPACE}


@pytest.fixture(scope="module")
def race(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", "none")
        out = tmp_path_factory.mktemp("race") / "out"
        return search.run(RACE, data=small_dataset(), out=out, workers=0)


@pytest.fixture(scope="module", params=["privtune ui", "shared server"])
def server(request, race, tmp_path_factory):
    """A server that has the race, and a browser."""
    out = shutil.copytree(race.out, tmp_path_factory.mktemp("copy") / "out")
    with ExitStack() as stack:
        lab = stack.enter_context(empty_lab())
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        if request.param == "shared server":
            lab.start_database()
            lab.start_mlflow()
            for name, value in lab.variables.items():
                patch.setenv(name, value)
            lab.wait_for_mlflow()
        result = search.report(out)
        assert result.tracking_error is None

        address = MLFLOW
        if request.param == "privtune ui":
            ui = stack.enter_context(search.serve_ui(out=out))
            assert ui.links.keys() == {"ranking", "chart", "training", "report"}
            address = ui.address

        playwright = stack.enter_context(sync_playwright())
        context = playwright.chromium.launch(executable_path=program("chromium")).new_context(
            viewport={"width": WIDTH, "height": 800},
            http_credentials={
                "username": "admin",
                "password": lab.secrets["MLFLOW_TRACKING_PASSWORD"],
            },
        )
        expect.set_options(timeout=60_000)
        context.set_default_timeout(60_000)
        yield SimpleNamespace(address=address, result=result, context=context)


@pytest.fixture
def page(server):
    page = server.context.new_page()
    dialogs = []
    page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
    yield page
    page.close()
    assert not dialogs


def link(server, result, view):
    experiment = open_client().get_experiment_by_name(result.experiment)
    search_id = SearchFolder(result.out).manifest().id
    return server.address + view_path(experiment.experiment_id, view, search_id, is_own=True)


def assert_begins_with(page, column, values):
    """Wait until a column has these values in its first rows."""
    for row, value in enumerate(values[:6]):
        cell = page.locator(f".ag-row[row-index='{row}'] .ag-cell[col-id='{column}']")
        expect(cell).to_contain_text(str(value).removesuffix(".0"))


def assert_shows_ranking(page, summary):
    for column in (f"metrics.`{MEAN}`", "metrics.`std`", "metrics.`n`", "tags.`verdict`"):
        heading = page.locator(f".ag-header-cell[col-id='{column}']")
        expect(heading).to_be_in_viewport(ratio=1)
    assert_begins_with(page, "attributes.`Run Name`", summary["configuration"])
    assert_begins_with(page, f"metrics.`{MEAN}`", summary[MEAN])
    assert_begins_with(page, "tags.`verdict`", summary["verdict"])


def assert_shows_chart(page):
    plot = page.locator(".parcoords").first
    for family in ("mlp", "svm", "s2p"):
        expect(plot.get_by_text(family, exact=True)).to_be_visible()
    expect(page.get_by_text("All configurations")).to_be_visible()


def test_the_views_have_the_summarys_order_and_outlast_a_reload_and_back(server, page):
    summary = server.result.summary
    assert summary["n"].nunique() > 1
    page.goto(server.address)
    page.get_by_role("link", name=server.result.experiment).first.click()
    assert_shows_ranking(page, summary)
    page.reload()
    assert_shows_ranking(page, summary)
    page.get_by_role("link", name=summary["configuration"][0], exact=True).click()
    expect(page.get_by_text("About this run")).to_be_visible()
    page.go_back()
    assert_shows_ranking(page, summary)

    page.get_by_test_id("saved-views-trigger").click()
    page.get_by_text("Chart", exact=True).last.click()
    assert_shows_chart(page)
    page.reload()
    assert_shows_chart(page)


def test_a_comparison_shows_the_objective_and_the_names(server, page):
    # PostgreSQL moves a row that is written again, as a mean is with each new seed.
    _, runs = mlflow_runs(server.result.experiment)
    for run in runs["configuration"]:
        mean = run.data.metrics["average_objective"]
        open_client().log_metric(run.info.run_id, "average_objective", mean)

    page.goto(link(server, server.result, "ranking"))
    for row in (0, 1):
        page.locator(f".ag-row[row-index='{row}'] .ag-selection-checkbox input").check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".pcp-plot .axis-title").last).to_have_text("average_objective")
    legend = page.get_by_role("tabpanel").first
    for name in server.result.summary["configuration"][:2]:
        expect(legend.get_by_text(name, exact=True)).to_be_visible()


def test_the_report_and_the_model_are_one_click_away(server, page):
    page.goto(link(server, server.result, "ranking"))
    with server.context.expect_page() as opened:
        page.get_by_role("link", name="Report", exact=True).click()
    expect(opened.value.frame_locator("iframe").locator("h1")).to_contain_text(NAME)
    opened.value.close()

    model = page.get_by_role("link", name="Model", exact=True).get_attribute("href")
    page.goto(f"{server.address}/{model}")
    expect(page.get_by_text("the search's current model").first).to_be_visible()
    row = page.get_by_role("row").filter(has_text="test_balanced_accuracy")
    expect(row).to_contain_text(small_dataset().name)


def test_a_running_race_is_followed_and_leaves_nothing_running(server, page):
    result = server.result
    endless = {"width": 3, "max_epochs": 100_000, "patience": 100_000, "batch_size": 2}
    ranking, chart, training = (link(server, result, v) for v in ("ranking", "chart", "training"))

    def look(progress):
        _, runs = mlflow_runs(result.experiment)
        running = [run for run in runs["seed"] if run.info.status == "RUNNING"]
        if not any("curves/val_loss" in run.data.metrics for run in running):
            return
        page.goto(training)
        expect(page.get_by_text(f"{progress.runs_done}/{progress.runs_total} runs")).to_be_visible()
        expect(page.get_by_text("Best val_balanced_accuracy:")).to_be_visible()
        expect(page.get_by_role("link", name=running[0].info.run_name)).to_be_visible()
        expect(page.locator(".scatterlayer .js-line").first).to_be_attached()
        page.goto(ranking)
        assert_begins_with(page, f"metrics.`{MEAN}`", result.summary[MEAN])
        page.goto(chart)
        assert_shows_chart(page)
        page.goto(training)
        raise KeyboardInterrupt

    spec = RACE | {"space": [*SPACE, endless], "time": 90}
    with pytest.raises(KeyboardInterrupt):
        search.run(spec, data=small_dataset(), out=result.out, workers=0, on_progress=look)

    expect(page.get_by_text("none in training")).to_be_visible()
    _, runs = mlflow_runs(result.experiment)
    assert "RUNNING" not in {run.info.status for kind in runs.values() for run in kind}
    assert len(runs["seed"]) == len(result.runs)
    assert len(runs["configuration"]) == len(result.summary)
