"""report.html in Chromium at 1280 x 800, as a file and in a frame such as MLflow's."""

import pytest
from playwright.sync_api import expect, sync_playwright

from privtune.results.report.page import filling
from privtune.results.report.views import write_views

from fusion_support import entities_only, with_tags
from lab import own_network
from report_support import RULES, trained_folder
from support import program

pytestmark = pytest.mark.system

SHOW_AS_MLFLOW_DOES = """html => {
    const frame = document.createElement("iframe");
    frame.sandbox = "allow-scripts";
    frame.src = URL.createObjectURL(new Blob([html], {type: "text/html"}));
    frame.style = "width: 900px; height: 700px";
    document.body.append(frame);
}"""


@pytest.fixture
def page():
    with own_network(), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        yield browser.new_page(viewport={"width": 1280, "height": 800})


def test_the_answer_is_on_the_first_screen_and_table_8_is_whole(page):
    space = [{"model": "svm", "input": "concat", "c": 1}, {"model": ["all-private", "s2p"]}]
    spec = {"seeds": 2, "table": "table-8", "space": space}
    folder = trained_folder(spec, with_tags(entities_only()))
    write_views(folder)
    page.goto(folder.report_file.absolute().as_uri())

    expect(page.locator("#answer")).to_be_in_viewport(ratio=1)
    expect(page.locator("#verdict img")).to_be_in_viewport(ratio=1)
    hidden_widths = "tables => tables.map(table => table.scrollWidth - table.clientWidth)"
    assert set(page.locator(".scroll").evaluate_all(hidden_widths)) == {0}
    assert page.locator(".paper .badge").all_inner_texts() == ["not built", "skipped"]
    expect(page.locator("#ranking .badge").last).to_have_text("skipped")


def test_the_page_of_a_running_search_follows_it_to_its_end(page, monkeypatch):
    monkeypatch.setattr(filling, "RELOAD_SECONDS", 1)
    folder = trained_folder(RULES, max_runs=1)
    with folder.training():
        write_views(folder)
    running = folder.report_file.read_text()
    page.goto(folder.report_file.absolute().as_uri())
    expect(page.locator("#progress")).to_contain_text("1 of 4 runs")

    write_views(trained_folder(RULES))
    expect(page.locator("#answer")).to_contain_text("the best of 2")
    expect(page.locator("#progress")).to_have_count(0)

    # A frame has only its copy to reload, and must not go blank.
    page.route("http://127.0.0.1/", lambda route: route.fulfill(content_type="text/html", body=""))
    page.goto("http://127.0.0.1/")
    page.evaluate(SHOW_AS_MLFLOW_DOES, running)
    page.wait_for_timeout(2000)
    expect(page.frame_locator("iframe").locator("#progress")).to_be_visible()
