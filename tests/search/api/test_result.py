import base64
import dataclasses
import re
import shutil

from privtune import search
from privtune.results.report.text import with_spread

from report_support import DATA, RULES, first_release_folder, trained_folder, words

NAME = "<img src=x onerror=alert(1)>"


def figure_of(page):
    (encoded,) = re.findall(r'<img src="data:image/svg\+xml;base64,([^"]+)"', page)
    return base64.b64decode(encoded).decode()


def test_a_result_shows_its_ranking_and_its_figure_without_its_folder(no_tracking):
    trained_folder(RULES | {"name": NAME}, dataclasses.replace(DATA, name="<b>"))
    result = search.report("out")
    shutil.rmtree("out")
    page = result._repr_html_()

    assert NAME not in page
    assert words(page).startswith(f"{NAME} on <b> : 4 runs finished. Synthetic data")
    assert " ".join(result.findings.answer) in words(page)
    rows = [words(row) for row in re.findall(r"<tr>.*?</tr>", page, re.DOTALL)[1:]]
    for shown, row in zip(rows, result.summary.to_dict("records"), strict=True):
        assert row["configuration"] in shown
        assert with_spread(row, result.objective) in shown
        assert row["configuration"] in figure_of(page)
    assert "Synthetic data" in figure_of(page)

    best = result.summary.iloc[0]
    assert repr(result) == (
        f"<SearchResult '{result.out}' (synthetic data): 4 runs, the best is "
        f"'{best['configuration']}' with val_balanced_accuracy "
        f"{best['val_balanced_accuracy_mean']:.1%}>"
    )


def test_a_search_with_no_finished_run_says_so(no_tracking):
    trained_folder(RULES, dataclasses.replace(DATA, synthetic=False), max_runs=0)
    result = search.report("out")
    page = result._repr_html_()
    assert "No run has finished, so there is no best configuration." in page
    assert "<img" not in page
    assert "Synthetic" not in page
    assert repr(result).endswith(": 0 runs, none finished>")


def test_a_search_of_the_first_release_shows_too(no_tracking):
    result = search.report(first_release_folder().path)
    assert result.summary["configuration"][0] in words(result._repr_html_())
