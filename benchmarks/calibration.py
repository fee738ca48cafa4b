"""How often the verdicts err, on simulated scores and on those of real runs.

    python benchmarks/calibration.py [--data DATASET] [--searches 400]

It prints the share of searches of equal rows in which some row is declared `behind`, which may be
5% at most, and how often a row that is five standard errors worse is, which must be 80% with five
seeds. With --data, it also trains a few MLPs with many seeds, and deals each one's runs out to the
rows of a search, which are then equal too. It exits with 1 if a figure misses.
"""

import argparse
import sys
from dataclasses import replace

import numpy as np
from simulation import IMAGES, SOLVED, Kind, raced, simulate, verdicts

from privtune.dataset.assignments import VAL
from privtune.dataset.measures import MEASURES, Answers
from privtune.dataset.paired import LEVEL
from privtune.dataset.resampling import image_weights
from privtune.features import open_dataset
from privtune.models.config import Run
from privtune.models.families.mlp import MLP
from privtune.models.inputs.examples import Examples
from privtune.models.training.trainer import train
from privtune.results.analysis.paired_scores import RESAMPLES, Images, PairedScores

SEEDS = (2, 3, 5, 10)
POWER = 0.8
STEADY, ERRATIC = Kind(), Kind(seed_noise=0.08)
EQUAL_ROWS = {
    "two rows": [STEADY] * 2,
    "a steady and an erratic row": [STEADY, ERRATIC],
    "a grid of 36": [STEADY] * 36,
    "12 erratic rows": [ERRATIC] * 12,
    "one erratic row in 12": [STEADY] * 11 + [ERRATIC],
    "5 erratic rows in 36": [STEADY] * 31 + [ERRATIC] * 5,
    "36 with heavy tails": [Kind(seed_noise=0.02, heavy_tails=True)] * 36,
    "36 that collapse at 5%": [Kind(collapse_rate=0.05)] * 36,
    "12 that collapse at 25%": [Kind(collapse_rate=0.25)] * 12,
    "mixed families": [STEADY] * 8 + [SOLVED] * 8 + [Kind(seed_noise=0.03)] * 4,
}
RACES = ("a grid of 36", "5 erratic rows in 36", "36 that collapse at 5%", "mixed families")
POWERS = ("two rows", "a grid of 36", "12 erratic rows")
REAL_RUNS = 150
REAL_ROWS = 12
REAL = {
    "MLP 3 × 16": MLP(depth=3, width=16, top_entities=80, max_epochs=20),
    "MLP 3 × 4, two epochs": MLP(
        depth=3, width=4, top_entities=80, max_epochs=2, weighted_loss=True
    ),
    "MLP 7 × 4": MLP(depth=7, width=4, top_entities=80, max_epochs=20),
}


def false_share(draw, searches, images=IMAGES, races=False):
    """Return the share of searches with a row that is declared behind."""
    found = (verdicts(raced(draw()) if races else draw(), images) for _ in range(searches))
    return np.mean(["behind" in one for one in found])


def found_share(draw, searches, images=IMAGES):
    """Return the share of searches that declare a row behind which is five errors behind."""
    means = np.array([[row.scores.mean() for row in draw()] for _ in range(searches)])
    error = np.std(means[:, 1:] - means[:, :1])
    found = []
    for _ in range(searches):
        first, *others = draw()
        worse = replace(first, scores=first.scores - 5 * error)
        found.append(verdicts([worse, *others], images)[0] == "behind")
    return np.mean(found)


def real_runs(config, examples):
    """Train a configuration with many seeds. Return their scores and shifts, and the images."""
    measure = MEASURES["balanced_accuracy"]
    results = train([Run(config, seed) for seed in range(REAL_RUNS)], examples)
    labels = examples.labels[examples.within(VAL)]
    weights = np.concatenate(list(image_weights(labels, None, RESAMPLES)))
    answers = [Answers.at(0, labels, result.margins["val"]) for result in results]
    scores = np.array([measure.value(one) for one in answers])
    shifts = np.array([measure.resampled(one, weights) for one in answers]) - scores[:, None]
    collapsed = np.mean([one.confusion.collapsed for one in answers])
    facts = f"{scores.mean():.1%} ± {scores.std():.1%}, {collapsed:.0%} collapse"
    return scores, shifts, Images.of(labels, None, measure), facts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a dataset for the real runs")
    parser.add_argument("--searches", type=int, default=400)
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    misses = []

    def show_errors(name, draw, images=IMAGES, races=False):
        shares = [false_share(lambda n=n: draw(n), args.searches, images, races) for n in SEEDS]
        print(f"| {name}{', raced' * races} |", *(f"{one:.1%} |" for one in shares), flush=True)
        misses.append(max(shares) > LEVEL)

    def show_power(name, draw, images=IMAGES):
        share = found_share(lambda: draw(5), args.searches, images)
        print(
            f"| {name}: one is five errors behind, and is found | | | {share:.0%} | |", flush=True
        )
        misses.append(share < POWER)

    print("| equal rows |", *(f"{seeds} seeds |" for seeds in SEEDS))
    for name, kinds in EQUAL_ROWS.items():
        for races in (False, True) if name in RACES else (False,):
            show_errors(name, lambda seeds, kinds=kinds: simulate(rng, kinds, seeds), races=races)
    for name in POWERS:
        show_power(name, lambda seeds, name=name: simulate(rng, EQUAL_ROWS[name], seeds))

    for name, config in REAL.items() if args.data else ():
        scores, shifts, images, facts = real_runs(config, Examples.of(open_dataset(args.data)))

        def deal(seeds, scores=scores, shifts=shifts):
            hands = rng.choice(REAL_RUNS, (REAL_ROWS, seeds), replace=False)
            return [PairedScores(tuple(range(seeds)), scores[at], shifts[at]) for at in hands]

        for races in (False, True):
            show_errors(f"{REAL_ROWS} of {name} ({facts})", deal, images, races)
        show_power(f"{REAL_ROWS} of {name}", deal, images)
    sys.exit(int(any(misses)))


if __name__ == "__main__":
    main()
