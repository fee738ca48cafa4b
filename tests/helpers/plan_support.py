"""Walking the real planner with scores that a test makes up, so that nothing is trained."""

import functools
from pathlib import Path

import numpy as np

from privtune.dataset.measures import Confusion
from privtune.models.inputs.examples import Examples
from privtune.results.store.folder import SearchFolder
from privtune.results.store.records import Record
from privtune.search.planning.plan import Plan
from privtune.search.planning.scores import Scores
from privtune.search.planning.time_budget import TimeBudget
from privtune.search.spec.loading import load_spec
from privtune.search.spec.space import config_id

from support import small_dataset

EXAMPLES = Examples.of(small_dataset())
_IMAGES_PER_CLASS = 1_000_000


def walk_plan(spec, score_of, folder="plan"):
    """Give each planned run the balanced accuracy `score_of(run)`. Return the plan and its runs."""
    Path(folder).mkdir(exist_ok=True)
    folder, scores = SearchFolder(folder), Scores(spec)
    plan = Plan(spec, EXAMPLES, folder, scores, TimeBudget(folder, None))
    done = {}
    for round_ in plan.rounds():
        for run in round_:
            if run not in done:
                done[run] = score_of(run)
                scores.add(finished_record(run, done[run]))
    return plan, done


def finished_record(run, balanced_accuracy):
    correct = round(balanced_accuracy * _IMAGES_PER_CLASS)
    wrong = _IMAGES_PER_CLASS - correct
    counts = Confusion(correct, wrong, wrong, correct)
    identity = (
        config_id(run.config),
        "",
        {"model": run.config.model},
        run.seed,
        run.fold,
        run.repeat,
    )
    return Record(*identity, "finished", 0, 0, val=counts, test=counts, logit_threshold=0)


def raced(scores):
    """Return those of `[configurations, seeds]` that a race would see, and NaN for the others."""
    seen = np.full(scores.shape, np.nan)
    _, done = walk_plan(_race_of(*scores.shape), lambda run: scores[run.config.width - 1, run.seed])
    for run, score in done.items():
        seen[run.config.width - 1, run.seed] = score
    return seen


@functools.cache
def _race_of(configurations, seeds):
    space = {"width": range(1, configurations + 1)}
    return load_spec({"racing": True, "seeds": range(seeds), "space": space})
