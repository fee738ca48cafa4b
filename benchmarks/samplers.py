"""TPE against random search at an equal number of trials, over several seeds of the sampler.

.venv/bin/python benchmarks/samplers.py --data DATA
"""

import argparse
import os
import tempfile

import numpy as np
from common import describe
from scipy.stats import ttest_ind

from privtune import search
from privtune.cluster.session import ray_session
from privtune.features import open_dataset

SPACE = {
    "depth": {"low": 1, "high": 5},
    "width": [4, 8, 16, 32],
    "lr": {"low": 1e-5, "high": 1e-1, "log": True},
    "weight_decay": {"low": 1e-6, "high": 1, "log": True},
    "weighted_loss": [False, True],
    "normalize": ["none", "zscore"],
    "top_entities": {"low": 10, "high": 300, "log": True},
    "max_epochs": 15,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="demo")
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--searches", type=int, default=6)
    args = parser.parse_args()
    os.environ["MLFLOW_TRACKING_URI"] = "none"
    dataset, best = open_dataset(args.data), {"random": [], "tpe": []}
    print(f"{args.trials} trials of one seed on {describe(dataset)}: the best on validation")
    with ray_session():
        for sampler, scores in best.items():
            for seed in range(args.searches):
                spec = {"sampler": sampler, "sampler_seed": seed, "seeds": 1, "space": SPACE}
                with tempfile.TemporaryDirectory() as out:
                    result = search.run(spec, data=dataset, out=out, trials=args.trials)
                scores.append(result.summary.val_balanced_accuracy_mean[0])
            each = " ".join(f"{score:.4f}" for score in scores)
            print(f"{sampler:7}{np.mean(scores):.4f} ± {np.std(scores, ddof=1):.4f}  ({each})")
    print(f"Welch's p-value {ttest_ind(*best.values(), equal_var=False).pvalue:.3f}")


if __name__ == "__main__":
    main()
