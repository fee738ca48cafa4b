"""The answer of a search: which configuration is best, how good it is on test, what mattered."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from privtune.dataset.paired import LEVEL
from privtune.results.report import text
from privtune.results.report.contents.gathering import Contents
from privtune.results.report.contents.source_gains import source_findings
from privtune.results.report.findings import THE_SEED, Findings, rival_findings, variance_shares

_MAX_NAMED_KEYS = 3


def findings_of(contents: Contents) -> Findings:
    objective = contents.manifest.objective
    details = []
    if contents.ablation:
        # An ablation asks about values of keys, and not about single configurations.
        details += contents.ablation.findings
    elif rivals := rival_findings(contents.summary, objective):
        details.append(" ".join(rivals))
    for origin in dict.fromkeys(contents.origins.values()):
        names = [name for name, its_origin in contents.origins.items() if its_origin == origin]
        details.append(f"Tried first, from the search {origin}: {'; '.join(names)}.")
    return Findings(
        answer=_answer(contents),
        details=details,
        sources=source_findings(contents.source_gains, objective),
        progress=contents.progress.text if contents.progress else None,
    )


def _answer(contents: Contents) -> list[str]:
    """Return the opening sentences. If the search asks whether edges help, that comes first."""
    best = contents.best
    if best is None:
        yet = " yet" if contents.progress else ""
        return [f"No run has finished{yet}, so there is no best configuration."]
    if contents.edge_gain:
        return [contents.edge_gain.sentence(), _the_best(contents, best)]
    return [_the_best(contents, best), *filter(None, [_what_mattered(contents)])]


def _the_best(contents: Contents, best: Mapping[Any, Any]) -> str:
    measure = text.on_test(contents.manifest.objective)
    remarks = []
    if text.interval(best, measure, "boot") != text.UNKNOWN:
        low, high = (
            text.with_unit(best[f"{measure}_boot_{end}"], measure) for end in ("low", "high")
        )
        remarks.append(f"95% interval over test images: {low} to {high}")
    if text.lower_is_better(measure):
        remarks.append("lower is better")
    score = f"a {text.full_name(measure)} of {text.with_unit(best[f'{measure}_mean'], measure)}"
    if remarks:
        score += f" ({'; '.join(remarks)})"

    name = best["configuration"]
    if contents.progress or contents.missing:
        return f"{name} is the best so far, with {score}."
    if not contents.has_rivals:
        return f"{name} has {score}."
    return f"{name} is the best of {contents.summary['n'].gt(0).sum():,}, with {score}."


def _what_mattered(contents: Contents) -> str | None:
    if not contents.has_rivals:
        return None
    objective = contents.manifest.objective
    if contents.ablation:
        return _clearest_effect(contents.ablation.table, objective)

    shares = variance_shares(contents.summary)
    if shares.keys() - {THE_SEED}:
        first, *others = list(shares)[:_MAX_NAMED_KEYS]
        sentence = f"What mattered most is {first} ({shares[first]:.0%} of the variance)"
        if others:
            sentence += f", then {text.listed([f'{name} ({shares[name]:.0%})' for name in others])}"
    elif shares.get(THE_SEED, 0) > 0.5:
        sentence = f"No key stands out, and the seed makes {shares[THE_SEED]:.0%} of the variance"
    else:
        sentence = "No single key stands out"

    gains = [
        f"{one.source} (+{text.points(one.gain.difference, objective)})"
        for one in contents.source_gains
        if one.verdict == "helps"
    ]
    if gains:
        sources = "the source that helps is" if len(gains) == 1 else "the sources that help are"
        sentence += f"; {sources} {text.listed(gains)}"
    return f"{sentence}."


def _clearest_effect(ablation: pd.DataFrame, objective: str) -> str | None:
    """Name the largest of the differences that are beyond noise."""
    rows = [row for row in ablation.to_dict("records") if row["p_value"] < LEVEL]
    if not rows:
        return None
    row = max(rows, key=lambda row: abs(row["difference"]))
    first_value = ablation.loc[ablation["key"] == row["key"], "value"].iloc[0]
    is_better = (row["difference"] < 0) == text.lower_is_better(objective)
    return (
        f"What mattered most is {row['key']}: {row['value']} is "
        f"{text.points(abs(row['difference']), objective)} {'better' if is_better else 'worse'} "
        f"than {first_value}."
    )
