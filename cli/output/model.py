"""What `privtune explain`, `evaluate`, `compare` and `export` print."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from privtune.cli.terminal import escape, print_stdout, stdout, table
from privtune.core.words import counted
from privtune.dataset.confusion import ClassConfusion, Confusion
from privtune.results.report.text import (
    SPLIT_NAMES,
    except_for,
    formatted,
    is_percentage,
    measure_name,
    p_value,
    percent,
)
from privtune.results.store.objectives import direction

if TYPE_CHECKING:
    from privtune.inference.evaluation.intervals import Answered
    from privtune.search import Comparison, Evaluation, Explanation, ExportResult

_TOP_OVERALL = 8
_TOP_OF_IMAGE = 20
_MAX_CLASSES_IN_MATRIX = 12


def print_explanation(result: "Explanation") -> None:
    synthetic = " of synthetic data" if result.synthetic else ""
    print_stdout(
        f"What pushes most towards {result.positive}, over {result.images:,} images{synthetic}:"
    )
    overall = table("name", "source", "images", "attribution", "when present")
    for name, images, mean, present, source in result.overall.head(_TOP_OVERALL).to_numpy():
        overall.add_row(escape(name), source, f"{images:,}", f"{mean:+.3f}", f"{present:+.3f}")
    stdout.print(overall)

    attributions = result.of_image["attribution"]
    print_stdout(
        f"{result.image} goes from {result.baseline_output:+.3f} {result.baseline} to "
        f"{result.output:+.3f}. Its attributions sum to {attributions.sum():+.3f}:"
    )
    is_shown = attributions.abs().rank(method="first", ascending=False) <= _TOP_OF_IMAGE
    of_image = table("name", "source", "count", "attribution")
    for name, count, attribution, source in result.of_image[is_shown].to_numpy(na_value=""):
        of_image.add_row(escape(name), source, str(count), f"{attribution:+.3f}")
    if not is_shown.all():
        rest = attributions[~is_shown]
        of_image.add_row(f"{len(rest):,} more", "", "", f"{rest.sum():+.3f}")
    stdout.print(of_image)

    if len(result.sources) > 1:
        print_stdout("How far each source moves the output, in either direction:")
        sources = table("source", "on average", "share in %", "in that image")
        for source, _, magnitude, share, total in result.sources.to_numpy():
            sources.add_row(source, f"{magnitude:.3f}", percent(share), f"{total:+.3f}")
        stdout.print(sources)
    print_stdout(f"Method:  {result.method}")
    print_stdout(f"Tables and figures:  {result.folder}")


def evaluation_json(result: "Evaluation") -> str:
    nested = ("answered", "measures", "confusion", "by_class", "predictions")
    content = {name: value for name, value in vars(result).items() if name not in nested}
    estimates = dict(result.measures)
    if result.answered:
        estimates["answered_share"], estimates["answered_accuracy"] = result.answered
    for name, (value, low, high) in estimates.items():
        content |= {name: value, f"{name}_low": low, f"{name}_high": high}
    cells = ("tp", "fn", "fp", "tn")
    if isinstance(result.confusion, Confusion):
        return _as_json(content | dict(zip(cells, result.confusion, strict=True)))

    rows = json.loads(result.by_class.to_json(orient="records", double_precision=15))
    content["by_class"] = [
        row | dict(zip(cells, counts, strict=True))
        for row, counts in zip(rows, result.confusion.by_column, strict=True)
    ]
    if isinstance(result.confusion, ClassConfusion):
        content["confusion"] = result.confusion.matrix
    return _as_json(content)


def comparison_json(result: "Comparison") -> str:
    return _as_json(dataclasses.asdict(result))


def print_evaluation(result: "Evaluation", to: Path | None) -> None:
    confusion = result.confusion
    if result.seed is None:
        print_stdout(f"A table of {result.configuration}, on {_images(result)}.")
    else:
        print_stdout(f"{result.configuration}, seed {result.seed}, on {_images(result)}.")
    _print_left_out(result, "the model")
    if result.answered:
        _print_answered({"these": result.answered})
        has_threshold = result.threshold is not None
        rule = "by the threshold" if has_threshold else "as their most probable class"
        print_stdout(f"All that follows counts every image, with the unsure ones decided {rule}.")
    if "auc" not in result.measures:
        print_stdout("Left out: the measures that need probabilities, such as the AUC.")
    if isinstance(confusion, Confusion):
        subject = f"The positive class is {result.classes[1]}."
    else:
        plural = "classes" if isinstance(confusion, ClassConfusion) else "labels"
        present = (result.by_class["images"] > 0).sum()
        subject = f"The means are over {present:,} of the {len(result.classes):,} {plural}."
    print_stdout(f"{subject} In %{except_for(result.measures)}:")
    measures = table("measure", "value", "95% from", "to")
    for name, estimate in result.measures.items():
        measures.add_row(measure_name(name), *(formatted(value, name) for value in estimate))
    stdout.print(measures)

    if isinstance(confusion, Confusion):
        tp, fn, fp, tn = confusion
        _print_matrix(result.classes[::-1], [[tp, fn], [fp, tn]])
    else:
        _print_by_class(result)
    if isinstance(confusion, ClassConfusion):
        if len(result.classes) <= _MAX_CLASSES_IN_MATRIX:
            _print_matrix(result.classes, confusion.matrix)
        else:
            print_stdout("The confusion matrix is too wide to print. --json gives it.")
    if to is not None:
        print_stdout(f"Predictions:  {to}")


def _print_answered(by_images: Mapping[str, "Answered"]) -> None:
    rows = table("in %", "value", "95% from", "to")
    for images, (share, accuracy) in by_images.items():
        rows.add_row(f"answered, of {images} images", *map(percent, share))
        rows.add_row("accuracy on those", *map(percent, accuracy))
    stdout.print(rows)


def _print_matrix(classes: Sequence[str], counts: Sequence[Sequence[int]]) -> None:
    matrix = table("confusion matrix", *(f"called {name}" for name in classes))
    for name, row in zip(classes, counts, strict=True):
        matrix.add_row(escape(f"truly {name}"), *(f"{count:,}" for count in row))
    stdout.print(matrix)


def _print_by_class(result: "Evaluation") -> None:
    if "average_precision" not in result.by_class:
        print_stdout("Each against the rest, in %, with the worst recall first:")
        rows = table("name", "images", "precision", "recall")
        for row in result.by_class.sort_values("recall").to_dict("records"):
            of_decisions = map(percent, (row["precision"], row["recall"]))
            rows.add_row(escape(row["name"]), f"{row['images']:,}", *of_decisions)
        stdout.print(rows)
        return

    print_stdout("Each against the rest, in %, with the worst average precision (AP) first:")
    rows = table("name", "images", "AP", "chance", "precision", "recall")
    for row in result.by_class.sort_values("average_precision").to_dict("records"):
        chance = row["images"] / result.images
        shares = (row["average_precision"], chance, row["precision"], row["recall"])
        rows.add_row(escape(row["name"]), f"{row['images']:,}", *map(percent, shares))
    stdout.print(rows)


def print_comparison(result: "Comparison", first: str, second: str) -> None:
    name = result.measure
    _print_left_out(result, "one of the models")
    positive = f", with {result.positive} as the positive class" if result.positive else ""
    print_stdout(f"On {_images(result)}{positive}:")
    header = f"{measure_name(name)} in %" if is_percentage(name) else measure_name(name)
    models = table("model", header, "right alone")
    for label, value, correct_alone in (
        (f"{first}: {result.first_configuration}", result.first, result.only_first_correct),
        (f"{second}: {result.second_configuration}", result.second, result.only_second_correct),
    ):
        models.add_row(escape(label), formatted(value, name), f"{correct_alone:,}")
    stdout.print(models)
    for label, unsure in ((first, result.first_unsure), (second, result.second_unsure)):
        if unsure:
            print_stdout(
                f"{label} is unsure of {counted(unsure, 'image')}. They count here too, each "
                "decided by the model's threshold, or else as its most probable class. "
                "`privtune evaluate` gives the accuracy on the rest."
            )

    difference, low, high = (
        f"{100 * value:+.1f}" if is_percentage(name) else f"{value:+.3f}"
        for value in (result.difference, result.low, result.high)
    )
    if is_percentage(name):
        difference += " points"
    if math.isnan(result.p_value):
        print_stdout(f"The first minus the second is {difference}. One group allows no test.")
        return

    chance = f"p-value {p_value(result.p_value)}"
    print_stdout(
        f"The first minus the second is {difference} (95% interval {low} to {high}, {chance})."
    )
    if result.verdict == "level":
        print_stdout("The two models are level: any gap between them is small.")
    elif result.verdict == "undecided":
        print_stdout("These images cannot tell the two models apart. More images could.")
    else:
        first_is_better = direction(name) * result.difference > 0
        print_stdout(
            f"{first if first_is_better else second} is better. That holds for these two trained "
            "models: other seeds of the same configurations may differ."
        )


def print_export(result: "ExportResult") -> None:
    synthetic = ", trained on synthetic data" if result.synthetic else ""
    print_stdout(f"{result.configuration}, seed {result.seed}{synthetic}.")
    if result.assured_recall is not None:
        _print_new_threshold(result, result.assured_recall)
        _print_changed_measures(result)
    if result.unsure_range:
        _print_unsure_range(result, *result.unsure_range)

    in_mlflow = f", in MLflow {result.model_uri}" if result.model_uri else ""
    print_stdout(f"Model:   {result.address or result.folder}{in_mlflow}")
    if result.onnx_file:
        print_stdout(f"ONNX:    {result.address or result.folder}/{result.onnx_file.name}")


def _print_unsure_range(result: "ExportResult", low: float, high: float) -> None:
    if result.positive is None:
        doubtful = f"no class has a probability above {high:.4g}"
    else:
        doubtful = f"the probability of {result.positive} is from {low:.4g} to {high:.4g}"
    rule = "answers every image" if low == high else f"answers unsure where {doubtful}"
    print_stdout(
        f"The model {rule}. With about 95% confidence, {result.wanted_accuracy:.1%} or more of its "
        "answers are then right, on new images like the validation images."
    )
    if result.threshold != result.threshold_before:
        old, new = f"{result.threshold_before:.4g}", f"{result.threshold:.4g}"
        print_stdout(f"For that, its threshold moves from {old} to {new}.")
    if result.answered:
        _print_answered(
            {f"the {SPLIT_NAMES[split]}": one for split, one in result.answered.items()}
        )
        print_stdout("The validation images chose the range, so their accuracy is a little high.")


def _print_new_threshold(result: "ExportResult", assured_recall: float) -> None:
    if isinstance(result.threshold, tuple) and isinstance(result.threshold_before, tuple):
        print_stdout("Each label's threshold, and the recall that it has with 95% confidence:")
        labels = table("label", "before", "now", "recall in %")
        thresholds = zip(result.classes, result.threshold_before, result.threshold, strict=True)
        for name, before, now in thresholds:
            recall = percent(result.assured_recalls.get(name, math.nan))
            labels.add_row(escape(name), f"{before:.4g}", f"{now:.4g}", recall)
        stdout.print(labels)
        print_stdout("The means over the labels, in %:")
        return

    old, new = f"{result.threshold_before:.4g}", f"{result.threshold:.4g}"
    change = f"stays at {new}" if new == old else f"moves from {old} to {new}"
    print_stdout(
        f"The threshold {change}. With 95% confidence, the model then finds {assured_recall:.1%} "
        f"or more of new {result.positive} images like the validation images. In %:"
    )


def _print_changed_measures(result: "ExportResult") -> None:
    before, after = result.metrics_before, result.metrics
    changes = table("measure", "val before", "val now", "test before", "test now")
    for name in ("recall", "precision", "balanced_accuracy"):
        values = [
            measures[f"{split}_{name}"] for split in ("val", "test") for measures in (before, after)
        ]
        changes.add_row(measure_name(name), *map(percent, values))
    stdout.print(changes)

    costs = []
    for split in ("val", "test"):
        loss = before[f"{split}_precision"] - after[f"{split}_precision"]
        verb = "costs" if loss >= 0 else "gains"
        costs.append(f"{verb} {percent(abs(loss))} points on the {SPLIT_NAMES[split]} images")
    print_stdout(f"In precision, that {costs[0]}, and {costs[1]}.")


def _print_left_out(result: "Evaluation | Comparison", who: str) -> None:
    for count, reason in (
        (result.seen, f"{who} has seen in its search"),
        (len(result.missing), "a table has no prediction for"),
        (len(result.unmatched), f"a table has and {result.dataset} lacks"),
    ):
        if count:
            print_stdout(f"Left out: {counted(count, 'image')} that {reason}.")


def _images(result: "Evaluation | Comparison") -> str:
    kind = f"{SPLIT_NAMES[result.split]} images" if result.split in SPLIT_NAMES else "images"
    synthetic = " (synthetic data)" if result.synthetic else ""
    text = f"the {result.images:,} {kind} of {result.dataset}{synthetic}"
    if result.groups < result.images:
        text += f", in {result.groups:,} groups" if result.groups > 1 else ", in one group"
    return text


def _as_json(content: Mapping[str, object]) -> str:
    """JSON has no NaN, so a missing interval is null."""
    missing = {
        name: None
        for name, value in content.items()
        if isinstance(value, float) and math.isnan(value)
    }
    return json.dumps({**content, **missing}, indent=2)
