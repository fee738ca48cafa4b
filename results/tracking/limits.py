"""Making text fit MLflow's stores. SQLite takes any length, but PostgreSQL refuses a long value."""

import hashlib
from collections.abc import Mapping

MAX_EXPERIMENT_NAME = 256
MAX_RUN_NAME = 250
MAX_DATASET_NAME = 500
MAX_KEY = 250
"""Of a param, a metric or a tag."""
MAX_PARAM_VALUE = 6000
MAX_TAG_VALUE = 8000
MAX_EXPERIMENT_TAG_VALUE = 5000
MAX_MODEL_NAME = 250


def fit(text: str, limit: int) -> str:
    """Return `text` in at most `limit` characters that every store takes.

    A longer text keeps its start and its end, which for a run has the seed. A hash of the whole
    takes the place of the middle, so that different texts stay different.
    """
    if len(text) <= limit and text.isprintable():
        return text

    # PostgreSQL has no place for a null character, nor for the stand-in of an undecodable byte.
    text = text.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
    if len(text) <= limit:
        return text

    # These characters are all allowed in a key.
    middle = f"...{hashlib.sha256(text.encode()).hexdigest()[:10]}..."
    end = limit // 3
    start = limit - len(middle) - end
    return text[:start] + middle + text[-end:]


def fit_values(values: Mapping[str, object], limit: int) -> dict[str, str]:
    """Return params or tags as text, with each value in at most `limit` characters."""
    return {fit(key, MAX_KEY): fit(str(value), limit) for key, value in values.items()}
