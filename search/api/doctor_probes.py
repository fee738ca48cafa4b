"""The checks that `privtune doctor` runs in a process of their own, so that it can time them out.

`python -m privtune.search.api.doctor_probes ray|mlflow|backends` prints a finding as JSON, or
raises the cause.
"""

import json
import os
import sys

from privtune.core.errors import InputError

BAD_INPUT_STATUS = 2
"""The exit status after an error whose message, the last line of the output, has the remedy."""


def probe_ray() -> object:
    from privtune.cluster.survey import survey

    return survey()


def probe_mlflow() -> object:
    import mlflow

    mlflow.search_experiments(max_results=1)
    return "the store answers"


def probe_backends() -> object:
    import torch

    from privtune.cluster.machine.compiler import torch_variables
    from privtune.models.timing import PACK, time_backends

    os.environ.update(torch_variables())
    return PACK, time_backends(torch.cuda.is_available())


if __name__ == "__main__":
    probes = {"ray": probe_ray, "mlflow": probe_mlflow, "backends": probe_backends}
    try:
        print(json.dumps(probes[sys.argv[1]]()))
    except InputError as error:
        print(error)
        sys.exit(BAD_INPUT_STATUS)
