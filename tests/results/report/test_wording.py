"""The terminal, the page, a notebook and the files for a paper agree, and read well."""

import re

import pandas as pd
import pytest

from privtune import search
from privtune.cli.output.search import print_search
from privtune.results.report.contents.gathering import gather
from privtune.results.report.findings import rival_findings
from privtune.results.report.latex.method import method
from privtune.results.report.latex.tables import tables_of

from report_support import RULES, trained_folder, words

pytestmark = pytest.mark.usefixtures("no_tracking")

NETWORK = {"max_epochs": 2, "width": 4}
SEARCHES = {
    "one row": {"seeds": 2, "space": {"model": "all-private"}},
    "two rows": RULES,
    "one seed": {"seeds": 1, "space": NETWORK | {"lr": [0.001, 0.01]}},
    "all failed": {"seeds": 2, "space": NETWORK | {"optimizer": "sgd", "lr": 1e30}},
    "mixed families": {
        "seeds": 2,
        "objective": ["val_auc", "parameters"],
        "space": [NETWORK, {"model": "svm", "c": 1}, {"model": ["random", "all-public", "gip"]}],
    },
}
FAULT = re.compile(
    r"<NA>|\b(nan|NaN|None|inf)\b|\b1 of the 1\b|\b1 (runs|others|seeds)|-0\.0\b"
    r"|(?<![\d.])(?P<end>[\d.]+%?) to (?P=end)(?!\d)"
)


@pytest.mark.system  # Each case draws the page and the notebook's figure.
@pytest.mark.parametrize("kind", SEARCHES)
def test_every_view_has_the_same_answer_and_order_and_no_raw_value(kind, capsys):
    folder = trained_folder(SEARCHES[kind])
    result = search.report(folder.path)
    print_search(result)
    terminal = capsys.readouterr().out
    page = folder.report_file.read_text()
    notebook = words(result._repr_html_())
    assert set(result.runs["status"]) == {"failed"} or kind != "all failed"

    answer = " ".join(result.findings.answer)
    assert " ".join(terminal.split()).endswith(answer)
    assert words(page, "answer") == answer
    assert answer in notebook

    summary = pd.read_csv(folder.summary_file)
    assert re.findall(r"<summary>([^<]+)</summary>", page) == summary["configuration"].tolist()
    rows = re.findall(r"^  (\S.*?)(?: ×)? {2,}\d+ {2,}.* (\w+) *$", terminal, re.MULTILINE)
    scored = summary[summary["n"] > 0]
    assert rows == list(zip(scored["configuration"], scored["verdict"], strict=True))

    texts = [terminal, notebook, words(page.partition('id="provenance"')[0])]
    contents = gather(folder, list(folder.records()), result.runs, result.summary, None)
    if contents.best:
        texts += [method(contents, contents.best)]
        for table in tables_of(contents, contents.best).values():
            texts += [table.caption, *map(" & ".join, table.rows)]
    assert [fault[0] for text in texts for fault in FAULT.finditer(text)] == []


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (["level"], "The other configuration, row 1, is level with the best (within 2.0 points)."),
        (["behind", "behind"], "Both other configurations are behind."),
        (["behind", "undecided", "behind"], "2 are behind and 1 is undecided. It takes more seeds"),
    ],
)
def test_the_rivals_are_counted_in_plain_words(verdicts, expected):
    summary = pd.DataFrame({"verdict": ["best", *verdicts], "n": 2, "val_auc_mean": 0.8})
    summary["configuration"] = [f"row {rank}" for rank in summary.index]
    summary = summary.assign(to_settle="more seeds", smallest_within_noise=False, image_noise=True)
    assert expected in " ".join(rival_findings(summary, "val_auc"))
