"""What the compiled GPA supports. Numba is slow to import, so only making a pack imports it."""

from typing import TYPE_CHECKING

from privtune.models.backends.numba.choices import COMPILED_ACTIVATIONS
from privtune.models.backends.numba.forms import CompiledForm
from privtune.models.fast_forms import ANY, SHARED_KEYS

if TYPE_CHECKING:
    from privtune.models.backends.numba.gpa.pack import CompiledGPA

MAX_OUTPUT_WIDTH = 32
MAX_CLASSIFIER_WIDTH = 256
"""Past these, the layers no longer fit in the cache, and torch's products catch up."""


def _import_pack() -> type["CompiledGPA"]:
    from privtune.models.backends.numba.gpa.pack import CompiledGPA

    return CompiledGPA


COMPILED_GPA = CompiledForm(
    _import_pack,
    supported={
        **SHARED_KEYS,
        "privacy_features": {"trained", "pretrained", "random", "zero"},
        "confidence": ANY,
        "flag": ANY,
        "prior": ANY,
        "reshape": ANY,
        "steps": ANY,
        "output_width": range(MAX_OUTPUT_WIDTH + 1),
        "classifier_width": range(MAX_CLASSIFIER_WIDTH + 1),
        "attention": ANY,
        "dropout": ANY,
        "activation": COMPILED_ACTIVATIONS,
    },
)
