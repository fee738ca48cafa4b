"""A paragraph of method, in plain text. It says what the folder shows that this search did."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from privtune.core.words import counted
from privtune.dataset.target import Target, TwoClasses
from privtune.models.config import Config
from privtune.models.families.svm import CONCAT
from privtune.models.stored_keys import upgrade_keys
from privtune.models.training.protocol import progress_measure
from privtune.results.report.contents.doubts import earlier_work, left_out
from privtune.results.report.contents.gathering import Contents
from privtune.results.report.contents.model_run import is_calibrated
from privtune.results.report.contents.settings import Block, choices
from privtune.results.report.findings import margin_of
from privtune.results.report.target_text import measures_note
from privtune.results.report.text import full_name, listed, measure_name
from privtune.results.store.objectives import PARAMETERS, direction
from privtune.results.store.records import Record

_MAX_BLOCKS = 4
_MAX_VALUES = 10
_MAX_ALTERNATIVES = 3
_OPTIMIZERS = {"adam": "Adam", "adamw": "AdamW", "sgd": "SGD"}
_SAMPLERS = {
    "grid": "a grid search",
    "random": "a random search",
    "tpe": "a search with Optuna's tree-structured Parzen estimator",
    "gp": "Bayesian optimisation with Optuna's Gaussian process",
    "cmaes": "a search with Optuna's CMA-ES",
    "qmc": "a quasi-random search along a scrambled Sobol sequence",
}
_FUSION_MODELS = {
    "gmmf": (
        "The model gmmf averaged the probabilities of a logistic regression for each source, with "
        "weights from a gating network that was fitted to their held-out predictions."
    ),
    "dmfp": (
        "The model dmfp took a soft vote of a logistic regression for each source, weighted by a "
        "competence that was predicted from its held-out results on similar training images."
    ),
    "pcnh": (
        "The model pcnh joined three layers on stored features with a small convolutional network "
        "on the pixels."
    ),
    CONCAT: (
        "The SVM's input concat was the top object tags, the top scene tags and the users' tags, "
        "all binary, as far as the dataset had them."
    ),
}

_Settings = Mapping[str, Any]
"""The values of a run's keys, with the training settings that it really had."""


def method(contents: Contents, best: Mapping[Any, Any]) -> str:
    finished = [record for record in contents.records if record.status == "finished"]
    sentences = [
        *_data(contents),
        *_search(contents, finished),
        *_seeds(contents),
        *_training(finished, contents.target),
        *_selection(contents),
        *_statistics(contents, best),
        *_losses(contents),
    ]
    return " ".join(sentences)


def _data(contents: Contents) -> Iterator[str]:
    dataset = contents.manifest.dataset
    train, val, test = (dataset["split_sizes"][split] for split in ("train", "val", "test"))
    kind = "synthetic dataset" if dataset["synthetic"] else "dataset"
    yield (
        f"We used the {kind} {dataset['name']}, with {train:,} training, {val:,} validation and "
        f"{test:,} test images, {_classes(contents)}."
    )
    if not isinstance(contents.target, TwoClasses):
        yield measures_note(contents.target)
    yield from left_out(contents)
    if dataset["synthetic"]:
        yield "Results on synthetic data say nothing about real photos."
    if contents.has_leaks:
        yield "Some identical photos, or images of one group, lie in more than one split."


def _classes(contents: Contents) -> str:
    target = contents.target
    images = sum(contents.manifest.dataset["split_sizes"].values())
    splits = contents.manifest.dataset["splits"].values()
    sizes = {name: sum(split[name] for split in splits) for name in target.classes}
    if isinstance(target, TwoClasses):
        return (
            f"of which {sizes[target.positive] / images:.0%} are of the class {target.positive} "
            f"and the others of the class {target.negative}"
        )
    return (
        f"and {target.summary}, which have from {min(sizes.values()):,} to "
        f"{max(sizes.values()):,} images"
    )


def _search(contents: Contents, finished: Sequence[Record]) -> Iterator[str]:
    tried = {record.name for record in contents.records if record.status != "skipped"}
    versions = sorted({record.environment.get("privtune", "") for record in finished} - {""})
    tool = f"privtune {listed(versions)}".strip()
    ablated = contents.settings.ablate if contents.settings else []
    kind = _SAMPLERS.get(contents.manifest.sampler, "a search with an Optuna sampler")
    kind = "a controlled random search" if ablated else kind
    yield f"With {tool}, we tried {counted(len(tried), 'configuration')} in {kind}."
    if ablated:
        yield f"It trained each value of {listed(ablated)} on random settings of the other keys."
    yield from earlier_work(contents)

    blocks = contents.settings.blocks if contents.settings else []
    # A sampler leaves out the inputs that the dataset lacks, which a recipe may list by the dozen.
    inputs = {record.config.get("input") for record in contents.records}
    blocks = [_with_inputs(block, inputs) for block in blocks]
    if 0 < len(blocks) <= _MAX_BLOCKS:
        yield f"The space was {'; and '.join(map(_block, blocks))}."
    else:
        models = sorted({record.config["model"] for record in contents.records})
        varying = [key for key in contents.manifest.varying if key != "model"]
        keys = f", and varied {listed(varying)}" if varying else ""
        yield f"The space held {_models(models)}{keys}."


def _with_inputs(block: Block, tried: Collection[Any]) -> Block:
    written = choices(block.get("input"))
    kept = [value for value in written if value in tried]
    return {**block, "input": kept} if kept and len(written) > _MAX_VALUES else block


def _block(block: Block) -> str:
    models = choices(block.get("model", "mlp"))
    keys = [_key(key, written) for key, written in block.items() if key != "model"]
    if not keys:
        return _models(models)
    where = ", each where the model has it" if len(models) > 1 else ""
    return f"{_models(models)} with {listed(keys)}{where}"


def _models(names: Sequence[str]) -> str:
    return f"the model{'s' if len(names) > 1 else ''} {listed(names)}"


def _key(key: str, written: Any) -> str:
    if isinstance(written, dict):
        steps = f" in steps of {written['step']}" if written.get("step") else ""
        scale = " on a logarithmic scale" if written.get("log") else ""
        return f"{key} from {written['low']} to {written['high']}{steps}{scale}"

    # True and None are written in lower case, as in a spec.
    values = [one if isinstance(one, str) else str(one).lower() for one in choices(written)]
    if len(values) == 1:
        return f"{key} = {values[0]}"
    if len(values) > _MAX_VALUES:
        return f"{len(values):,} values of {key}"
    return f"{key} in {{{', '.join(values)}}}"


def _seeds(contents: Contents) -> Iterator[str]:
    manifest = contents.manifest
    first_runs = [run for run in contents.records if run.status != "skipped" and not run.repeat]
    seeds = Counter(name for name, _ in {(run.name, run.seed) for run in first_runs})
    most = max(seeds.values())
    with_most = sum(count == most for count in seeds.values())

    if with_most == len(seeds):
        yield f"Each configuration was run with {counted(most, 'random seed')}."
    elif manifest.racing:
        yield (
            "The configurations were raced: each was run with one random seed, and those that led "
            f"on validation got more, so that {with_most:,} of them had {most}."
        )
    else:
        yield (
            f"Of the configurations, {with_most:,} had {counted(most, 'random seed')} and the "
            "others fewer."
        )

    if pruned := sum(run.status == "pruned" for run in first_runs):
        yield (
            f"We stopped {counted(pruned, 'run')} early for stalling below the validation scores "
            "of earlier configurations, and took no score from them."
        )
    if manifest.folds > 1:
        yield (
            f"The training and validation images were joined for {manifest.folds}-fold "
            "cross-validation, and a seed's score is the mean of its folds."
        )


def _training(finished: Sequence[Record], target: Target) -> Iterator[str]:
    if networks := [record for record in finished if record.epochs]:
        yield from _protocol(networks)

    svms = [record.config for record in finished if record.config["model"] == "svm"]
    if any(config["c"] is None or config["class_weights"] == "search" for config in svms):
        yield (
            "Where an SVM's C or class weights were left open, cross-validation within its "
            "training images chose them."
        )

    yield from _fusion(finished)

    tuned = {bool(record.config.get("tune_threshold")) for record in finished}
    if True in tuned:
        where = "Where tune_threshold is true, the" if False in tuned else "The"
        yield (
            f"{where} {_tuned_rule(target)} the one with the best validation balanced accuracy, "
            "and its validation scores were cross-fitted in five folds."
        )


def _tuned_rule(target: Target) -> str:
    if isinstance(target, TwoClasses):
        return "decision threshold was"
    if target.is_exclusive:
        return "probabilities were divided by a power of the classes' sizes, which was"
    return "decision threshold of each label was"


def _fusion(finished: Sequence[Record]) -> Iterator[str]:
    """Describe the regressions and the models of Table 8, which are our own versions of them."""
    calibrated = [record for record in finished if is_calibrated(record)]
    if calibrated:
        folds = _numbers({record.chosen["inner_folds"] for record in calibrated})
        is_c_open = any(record.config["c"] is None for record in calibrated)
        also_c = ", which also chose its C where that was left open" if is_c_open else ""
        yield (
            "Each logistic regression had an L2 penalty, and was calibrated by Platt's scaling on "
            f"the held-out scores of {folds} folds of its training images{also_c}."
        )

    models = {record.config["model"] for record in finished}
    if any(record.config.get("input") == CONCAT for record in finished):
        models.add(CONCAT)
    for model, description in _FUSION_MODELS.items():
        if model in models:
            yield description


def _protocol(networks: Sequence[Record]) -> Iterator[str]:
    """Describe the optimisers, losses, schedules and monitors that the runs had."""
    used = [upgrade_keys(record.config, record.chosen) for record in networks]
    schedules = [
        _schedule(name, [settings for settings in used if settings["schedule"] == name])
        for name in sorted({settings["schedule"] for settings in used})
    ]
    monitors = _alternatives(measure_name(settings["monitor"]) for settings in used)
    trained = f"Each network was trained with {_optimizer(used)} on the {_loss(used)}"
    kept = f"kept the weights of the epoch with the best validation {monitors}"
    if len(schedules) == 1:
        yield f"{trained}, {schedules[0]}, and {kept}."
    else:
        yield f"{trained}, and {kept}."
        yield f"According to its schedule, it {'; or it '.join(schedules)}."


def _optimizer(used: Sequence[_Settings]) -> str:
    descriptions = []
    for name in sorted({settings["optimizer"] for settings in used}):
        momenta = {settings["momentum"] for settings in used if settings["optimizer"] == name}
        description = _OPTIMIZERS.get(name, name)
        if name == "sgd":
            description += f" (momentum {_numbers(momenta)})"
        elif momenta != {Config.momentum}:
            description += f" (first beta {_numbers(momenta)})"
        descriptions.append(description)
    return _alternatives(descriptions)


def _loss(used: Sequence[_Settings]) -> str:
    weighted = {settings["weighted_loss"] for settings in used}
    kind = "plain or class-weighted " if len(weighted) > 1 else "class-weighted "
    loss = f"{kind if True in weighted else ''}cross-entropy"
    smoothing = {settings["label_smoothing"] for settings in used}
    return f"{loss} with a label smoothing of {_numbers(smoothing)}" if any(smoothing) else loss


def _schedule(name: str, used: Sequence[_Settings]) -> str:
    """Say what a network did with its learning rate under the schedule of that name."""
    measures = _alternatives(
        measure_name(progress_measure(settings["monitor"], settings["protocol"] == "released"))
        for settings in used
    )
    patience = {settings["patience"] for settings in used}
    epochs = "epoch" if patience == {1} else "epochs"
    stalled = (
        f"its validation {measures} had not improved for more than {_numbers(patience)} {epochs}"
    )

    if name == "plateau":
        return f"halved its learning rate whenever {stalled}"
    if name == "cosine":
        length = _numbers({settings["max_epochs"] for settings in used})
        rate = f"lowered its learning rate along a cosine over {length} epochs"
    elif name == "constant":
        rate = "held its learning rate constant"
    else:
        return f"followed the schedule {name}"
    return f"{rate}, stopping early if {stalled}"


def _alternatives(words: Iterable[str]) -> str:
    """Return "a", "a or b" or "a, b or c" for the distinct words, in the order of the alphabet."""
    return listed(sorted(set(words)), joint="or")


def _numbers(values: Collection[float]) -> str:
    """Return a few numbers as alternatives, and more, such as a sampler draws, as their range."""
    written = [f"{value:,}" if value >= 1 else f"{value:g}" for value in sorted(values)]
    if len(written) > _MAX_ALTERNATIVES:
        return f"{written[0]} to {written[-1]}"
    return listed(written, joint="or")


def _selection(contents: Contents) -> Iterator[str]:
    manifest = contents.manifest
    summary = contents.summary
    extreme = "highest" if direction(manifest.objective) > 0 else "lowest"
    has_equal_runs = summary.loc[summary["n"] > 0, "n"].nunique() == 1
    among = "" if has_equal_runs else " among those with the most finished runs"
    yield (
        f"The best configuration is the one with the {extreme} mean "
        f"{full_name(manifest.objective)}{among}, and the test split played no part in any "
        "choice."
    )
    if len(manifest.objectives) > 1:
        names = [
            "number of parameters" if name == PARAMETERS else full_name(name)
            for name in manifest.objectives
        ]
        yield f"The Pareto front is that of the {listed(names)}."


def _statistics(contents: Contents, best: Mapping[Any, Any]) -> Iterator[str]:
    summary = contents.summary
    if best["n_seeds"] > 1:
        yield "The 95% intervals over seeds are Student's."
    drawn = "whole groups of test images" if "test" in contents.groups else "the test images"
    yield f"The 95% intervals over images come from a bootstrap that resamples {drawn}."

    if summary["p_value"].iloc[1:].notna().any():
        if contents.tests_image_noise:
            unit = "group of validation images" if "val" in contents.groups else "validation image"
            pairing = (
                f"paired by seed and by {unit}, which counts both sources of noise as the "
                "Multi-Bootstrap does (Sellam et al., 2022)"
            )
        else:
            pairing = "paired by seed, which misses most of the noise from the choice of images"
        yield (
            f"Each configuration was compared with the best in a test {pairing}. We used Student's "
            "t with Satterthwaite's degrees of freedom, and took the seeds' variance from the pair "
            "or, if larger, from the configurations ranked above. The test is at the 5% level, "
            "with a step-down correction for every pair that could have been picked. A "
            "configuration is level with the best if its gap is shown to be under "
            f"{margin_of(best, contents.manifest.objective)}, and undecided if it is shown to be "
            "neither level nor behind."
        )
    elif contents.has_rivals:
        yield "There were too few seeds to test any difference between configurations."

    if any(not math.isnan(one.gain.low) for one in contents.source_gains):
        yield (
            "A source's gain is the validation score of the best configuration with it against "
            "that of the best without it, and is judged by the same test."
        )

    if summary.filter(regex="^importance_").notna().any(axis=None):
        yield (
            "A key's share of the variance is its Shapley value in a regression of the "
            "configurations' means on all keys, less what chance would explain, and is given only "
            "if the key passed an F-test."
        )


def _losses(contents: Contents) -> Iterator[str]:
    """Own up to the runs that collapsed or have no result, and to a search that is unfinished."""
    if collapsed := int(contents.summary["collapsed"].sum()):
        yield (
            f"The means include {counted(collapsed, 'run')} that gave every validation image the "
            "same answer."
        )
    statuses = Counter(record.status for record in contents.records)
    if statuses["failed"]:
        yield f"The means leave out {counted(statuses['failed'], 'run')} that failed."
    if statuses["skipped"]:
        skipped = counted(statuses["skipped"], "run")
        yield f"We skipped {skipped}, for models that do not suit the dataset."
    if contents.progress:
        yield f"The search was still running: {contents.progress.text}."
    if contents.missing:
        yield f"The search was not completed: {'; '.join(contents.missing)}."
