"""The report and the MLflow UI in Chromium, which can reach loopback alone."""

import base64
import dataclasses
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from privtune import search

from lab import own_network
from support import program, small_dataset

pytestmark = pytest.mark.system

NAME = "<img src=x onerror=alert(1)>"
IS_WHOLE = """link => {
    const text = document.createRange();
    text.selectNodeContents(link);
    const end = text.getBoundingClientRect().right;
    const holders = [link, link.closest(".ag-cell")];
    return holders.every(holder => end <= holder.getBoundingClientRect().right + 1);
}"""
FAULTY_LABELS = """() => {
    const frame = document.querySelector("svg").getBoundingClientRect();
    const labels = [...document.querySelectorAll("text")].map(
        label => [label.textContent, label.getBoundingClientRect()]);
    // A label's box has some room above and below its letters.
    const overlap = (a, b) => a.left < b.right && b.left < a.right
        && a.top + 3 < b.bottom && b.top + 3 < a.bottom;
    const isCut = box => box.left < frame.left - 1 || box.right > frame.right + 1
        || box.top < frame.top - 3 || box.bottom > frame.bottom + 3;
    return labels.filter(([text, box]) => text.includes("$") || isCut(box)
        || labels.some(([, other]) => other !== box && overlap(box, other))).map(([text]) => text);
}"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    spec = {"name": NAME, "seeds": 2, "space": {"depth": [1, 2], "width": [2, 8], "max_epochs": 9}}
    data = dataclasses.replace(small_dataset(), name="=1+1")
    return search.run(spec, data=data, out=tmp_path_factory.mktemp("browser") / "out", workers=0)


@pytest.fixture(scope="module")
def union(tmp_path_factory):
    choices = {"optimizer": ["adam", "sgd"], "weighted_loss": [False, True], "max_epochs": 9}
    space = [
        {"width": [2, 64], "activation": ["relu", "leaky_relu"], **choices},
        {"model": "svm", "c": [0.1, 1], "class_weights": "balanced"},
        {"model": "s2p", "max_epochs": 9},
    ]
    objectives = ["val_balanced_accuracy", "parameters"]
    spec = {"name": "union", "seeds": 2, "objective": objectives, "space": space}
    return search.run(
        spec, data=small_dataset(), out=tmp_path_factory.mktemp("union") / "out", workers=0
    )


@pytest.fixture
def page(result, union):
    with own_network(), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page = browser.new_page(viewport={"width": 1600, "height": 1000})
        dialogs = []
        page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
        yield page
        assert not dialogs


def test_the_report_shows_its_figures_and_asks_for_nothing(result, page):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    address = (result.out / "report.html").as_uri()
    page.goto(address)
    assert asked == [address]
    expect(page.locator("h1")).to_have_text(f"{NAME} on =1+1")
    expect(page.get_by_text("Synthetic data").first).to_be_visible()
    widths = page.locator("img").evaluate_all("images => images.map(i => i.naturalWidth)")
    assert [width > 0 for width in widths] == [True] * 4
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_no_label_of_a_figure_is_cut_or_covers_another(union, result, page):
    for search_result in (union, result):
        html = (search_result.out / "report.html").read_text()
        figures = re.findall(r'base64,([^"]+)', html)
        assert len(figures) >= 3
        for figure in figures:
            page.set_content(base64.b64decode(figure).decode().partition('.dtd">')[2])
            assert page.evaluate(FAULTY_LABELS) == []


def run_names(page, count):
    names = page.locator(".ag-row a[href*='/runs/']")
    expect(names).to_have_count(count, timeout=60_000)
    return sorted(names.all(), key=lambda name: name.bounding_box()["y"])


def test_the_ui_shows_the_ranking_the_charts_and_the_model(union, result, page):
    with search.serve_ui(out=result.out) as ui:
        page.goto(ui.links["ranking"])
        expect(page.get_by_text(result.experiment).first).to_be_visible(timeout=90_000)
        scores = result.summary.set_index("configuration")["val_balanced_accuracy_mean"]
        assert [scores[name.inner_text()] for name in run_names(page, 4)] == scores.tolist()

        # A visitor comes by the home page, and clicks.
        assert union.experiment in [other.title for other in ui.others]
        page.goto(ui.address)
        page.get_by_role("link", name=union.experiment).first.click(timeout=60_000)
        for name in run_names(page, len(union.summary)):
            assert name.evaluate(IS_WHOLE), name.inner_text()

        page.get_by_test_id("saved-views-trigger").click()
        page.get_by_text("Chart", exact=True).click()
        plot = page.locator(".parcoords").first
        expect(plot).to_be_visible(timeout=60_000)
        for family in ("mlp", "svm", "s2p"):
            expect(plot.get_by_text(family, exact=True)).to_be_visible()

        page.goto(f"{page.url.partition('/runs')[0]}/models/{union.model_uri.split('/')[1]}")
        row = page.get_by_role("row").filter(has_text="test_balanced_accuracy")
        expect(row).to_contain_text(small_dataset().name, timeout=60_000)
