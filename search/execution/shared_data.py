"""What all workers read. Ray sends it to each node once, and its workers map the same memory."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch

from privtune.models.config import Run
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Inputs, Reading, prepare

LARGE_IMAGES = 20_000
"""Below this, a worker makes a pack's inputs faster than it would get them."""
_MOST_SHARED = 4


@dataclass(frozen=True, eq=False)
class SharedData:
    examples: Examples
    prepared: dict[Reading, Inputs]

    @classmethod
    def of(cls, examples: Examples, runs: Iterable[Run], gpu: bool) -> Self:
        """Of a large dataset, prepare the inputs that most of the packed `runs` take."""
        large = len(examples.labels) >= LARGE_IMAGES
        packed = [
            (run.reading, stacking)
            for run in runs
            if large and (stacking := run.config.stacking(examples))
        ]
        prepared = {
            reading: prepare(reading.features, reading.select(examples))
            for reading, _ in Counter(key for key, _ in packed).most_common(_MOST_SHARED)
        }
        device = torch.device("cuda" if gpu else "cpu")
        for key, stacking in packed:
            if key in prepared and stacking.form_for(device) is stacking.net:
                prepared[key].laid_out(stacking.net.lay_out)
        return cls(examples, prepared)

    def for_run(self, run: Run) -> tuple[Examples, Inputs | None]:
        examples = self.examples.in_fold(run.fold)
        return examples, self.prepared.get(run.reading)
