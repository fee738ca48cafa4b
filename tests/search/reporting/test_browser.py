"""The report and the MLflow UI in Chromium, which can reach loopback alone."""

import dataclasses

import pytest
from playwright.sync_api import expect, sync_playwright

from privtune import search

from lab import own_network
from support import program, small_dataset

pytestmark = pytest.mark.system

NAME = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    spec = {"name": NAME, "seeds": 2, "space": {"depth": [1, 2], "width": [2, 8], "max_epochs": 9}}
    data = dataclasses.replace(small_dataset(), name="=1+1")
    return search.run(spec, data=data, out=tmp_path_factory.mktemp("browser") / "out")


@pytest.fixture
def page(result):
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
    assert [width > 0 for width in widths] == [True, True, True]
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_the_links_of_the_ui_show_the_ranking_and_the_chart(result, page):
    with search.serve_ui() as ui:
        page.goto(ui.links["ranking"])
        expect(page.get_by_text(result.experiment).first).to_be_visible(timeout=90_000)
        names = page.locator(".ag-row a[href*='/runs/']")
        expect(names).to_have_count(4, timeout=60_000)
        shown = sorted(names.all(), key=lambda name: name.bounding_box()["y"])
        scores = result.summary.set_index("configuration")["val_balanced_accuracy_mean"]
        assert [scores[name.inner_text()] for name in shown] == scores.tolist()
        page.goto(ui.links["chart"])
        page.reload()
        expect(page.locator(".parcoords").first).to_be_visible(timeout=60_000)
