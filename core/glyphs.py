"""Figures with names in a script that their font lacks."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

MISSING_GLYPH = r"Glyph .* missing from|Matplotlib currently does not support"
"""The warning that Matplotlib gives for each character."""


@contextmanager
def missing_glyphs_in_one_warning(advice: str) -> Iterator[None]:
    """Replace those warnings by one, whose `advice` says where the names can be read."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", MISSING_GLYPH)
        yield
    others = [each for each in caught if not re.match(MISSING_GLYPH, str(each.message))]
    for other in others:
        warnings.warn(other.message, stacklevel=1)
    if len(others) < len(caught):
        logging.getLogger("privtune").warning("The figures' font lacks some characters. %s", advice)
