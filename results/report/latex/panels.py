"""The figures for a paper. Each panel is a PDF file of its own, as wide as one of two columns."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes

from privtune.dataset.target import TwoClasses
from privtune.results.report.contents.ablation import Ablation
from privtune.results.report.contents.gathering import Contents
from privtune.results.report.contents.model_run import calibration_caveat, run_name
from privtune.results.report.figures import ablation, curves, grid, ranking
from privtune.results.report.figures.style import STYLE, axis_label, new_figure
from privtune.results.report.latex.escaping import printable
from privtune.results.report.latex.tables import leading_rows
from privtune.results.report.paper_tables import FilledTable
from privtune.results.report.target_text import recall_note, recall_title
from privtune.results.report.text import full_name, on_test

_WIDTH = 3.1
_MAX_LEADERS = 20
_MAX_LABEL_CHARACTERS = 30
_MAX_LABELLED_COLUMNS = 6
_PRINT_STYLE: Any = {
    **STYLE,
    "font.size": 8,
    "axes.titlesize": "medium",
    "legend.fontsize": "small",
    "lines.linewidth": 1.2,
    "pdf.fonttype": 42,  # Many publishers refuse Matplotlib's default, Type 3 fonts.
}
_BARS = "Bars are one standard deviation over seeds."


@dataclass(frozen=True)
class Panel:
    name: str
    """That of its file, without the extension."""
    draw: Callable[[Axes], None]
    height: float = 2.5

    def to_pdf(self, note: str, creator: str) -> bytes:
        content = io.BytesIO()
        with mpl.rc_context(_PRINT_STYLE):
            figure = new_figure(_WIDTH, self.height, note)
            self.draw(figure.subplots())
            # Without a date, the same search gives the same bytes.
            metadata = {"Creator": creator, "CreationDate": None}
            figure.savefig(content, format="pdf", metadata=metadata)
        return content.getvalue()


@dataclass(frozen=True)
class PaperFigure:
    panels: list[Panel]
    caption: str


def figures_of(contents: Contents) -> Iterator[PaperFigure]:
    """Yield each figure that the search has something for."""
    yield _leaders(contents)
    if contents.ablation:
        yield from _ablated_keys(contents.ablation, contents.manifest.objective)
    elif grids := grid.grids_of(contents.manifest, contents.summary):
        yield from _depth_and_width(contents, grids[0])
    if contents.filled_table and contents.filled_table.has_figures:
        yield _comparison(contents, contents.filled_table)
    if contents.has_front:
        yield _front(contents)
    yield from _model_curves(contents)


def _leaders(contents: Contents) -> PaperFigure:
    rows = leading_rows(contents.summary[contents.summary["n"] > 0], _MAX_LEADERS)
    # The names of a sampler's configurations would leave no room for the data.
    names = [printable(name) for name in rows["configuration"]]
    are_short = max(map(len, names)) <= _MAX_LABEL_CHARACTERS
    labels = names if are_short else [f"#{rank + 1}" for rank in rows.index]

    def draw(axes: Axes) -> None:
        ranking.draw_leaders(axes, rows, labels, contents.manifest.objective)
        axes.figure.legend(loc="outside lower right", ncols=2, frameon=False)

    caption = f"The leading configurations{'' if are_short else ', by their rank'}. {_BARS}"
    return PaperFigure([Panel("leaders", draw, height=1.1 + 0.16 * len(rows))], caption)


def _ablated_keys(result: Ablation, objective: str) -> Iterator[PaperFigure]:
    # A key of a user's own model may be in any script, so the files go by its number.
    for number, (key, rows) in enumerate(result.by_key().items(), 1):
        rows = rows.assign(key=printable(key), value=rows["value"].map(printable))
        height = min(6, 1.1 + 0.2 * len(rows))
        draw_differences = partial(ablation.draw_differences, rows=rows, objective=objective)
        panels = [
            Panel(f"ablation-{number}-ranks", partial(ablation.draw_ranks, rows=rows), height),
            Panel(f"ablation-{number}-differences", draw_differences, height),
        ]
        caption = (
            f"The values of {key} on random settings of the other keys: how often each took each "
            f"rank, and its mean difference in {full_name(objective)} with a 95% interval."
        )
        yield PaperFigure(panels, caption)


def _depth_and_width(contents: Contents, best_grid: grid.Grid) -> Iterator[PaperFigure]:
    rows = best_grid.rows
    setting = f", with {best_grid.setting}" if best_grid.setting else ""
    collapses = " × marks where a run collapsed to one answer." if rows["collapsed"].any() else ""
    objective = contents.manifest.objective

    def draw_curves(measure: str, axes: Axes) -> None:
        grid.draw_depth_curves(axes, rows, measure)
        axes.set_ylabel(axis_label(measure))
        axes.figure.legend(loc="outside lower center", ncols=3, frameon=False)

    def draw_map(measure: str, axes: Axes) -> None:
        grid.draw_heat_map(axes, rows, measure, _MAX_LABELLED_COLUMNS)
        axes.set_title(axis_label(measure))

    legend_height = 0.05 * rows["width"].nunique()
    measures = ("test_balanced_accuracy", "test_recall")
    yield PaperFigure(
        [
            Panel(_file_name("depth", measure), partial(draw_curves, measure), 2.4 + legend_height)
            for measure in measures
        ],
        f"Test scores against depth{setting}. {recall_note(contents.target)} A band is one "
        f"standard deviation over seeds to each side of the mean.{collapses}",
    )

    height = min(4, 1 + 0.3 * rows["depth"].nunique())
    splits = {"validation": objective, "test": on_test(objective)}
    yield PaperFigure(
        [
            Panel(f"heat-map-{split}", partial(draw_map, measure), height)
            for split, measure in splits.items()
        ],
        f"The mean score by depth and width{setting}. Darker is better, and each map has its own "
        f"scale.{collapses}",
    )


def _comparison(contents: Contents, table: FilledTable) -> PaperFigure:
    def draw_by_recall(axes: Axes) -> None:
        ranking.draw_models_by_recall(axes, table)
        axes.figure.legend(loc="outside lower center", ncols=3, frameon=False)

    panels = [
        Panel("comparison-recall", draw_by_recall, height=3.1),
        Panel("comparison-size", partial(ranking.draw_models_by_size, table=table)),
    ]
    caption = (
        f"Balanced accuracy against the {recall_title(contents.target)}, and "
        f"against the size of the model. {_BARS}"
    )
    return PaperFigure(panels, caption)


def _front(contents: Contents) -> PaperFigure:
    objectives = contents.manifest.objectives
    draw = partial(ranking.draw_front, summary=contents.summary, objectives=objectives)
    panels = [
        Panel(_file_name("front", other), partial(draw, other=other)) for other in objectives[1:]
    ]
    return PaperFigure(panels, f"The Pareto front in blue, numbered by rank. {_BARS}")


def _model_curves(contents: Contents) -> Iterator[PaperFigure]:
    record = contents.model_run
    scores = contents.image_scores
    target = contents.target
    if record is None or scores is None or not isinstance(target, TwoClasses):
        return

    def panel(name: str, draw: Callable[..., None]) -> Panel:
        return Panel(name, partial(draw, scores=scores, record=record))

    subject = (
        f"on the test split, for one run: {run_name(record, contents.manifest.folds)}. The "
        f"positive class is {target.positive}."
    )
    yield PaperFigure(
        [panel("roc", curves.draw_roc), panel("precision-recall", curves.draw_precision_recall)],
        f"The ROC and precision-recall curves {subject} AP is the average precision. The diamond "
        "is the model at its threshold, and the dotted line is guessing.",
    )
    yield PaperFigure(
        [panel("calibration", curves.draw_calibration)],
        f"Calibration {subject} A larger dot holds more images, and the dotted line is perfect "
        f"calibration. {calibration_caveat(record)}",
    )


def _file_name(prefix: str, measure: str) -> str:
    return f"{prefix}-{full_name(measure)}".lower().replace(" ", "-")
