"""The report in Chromium, which can reach loopback alone."""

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
