"""Loading a model of the Transformers library."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch


def load_model(auto_class: Any, folder: Path, optional: str | None = None) -> tuple[Any, bool]:
    """Return the model, and whether it lacks the weights whose names start with `optional`."""
    with quiet_transformers():
        model, loading = auto_class.from_pretrained(
            folder,
            use_safetensors=True,
            trust_remote_code=False,
            # Without this, the model would get the type in which its checkpoint was saved.
            dtype=torch.float32,
            output_loading_info=True,
        )
    # Transformers would fill a missing layer with random weights.
    missing = loading["missing_keys"]
    needed = [name for name in missing if not (optional and name.startswith(optional))]
    if needed:
        raise ValueError(f"it has no weights for {min(needed)}")
    return model.eval(), bool(missing)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide the library's progress bars and loading reports. What matters in them is checked."""
    from transformers.utils import logging as library_logging

    verbosity = library_logging.get_verbosity()
    had_progress_bars = library_logging.is_progress_bar_enabled()
    library_logging.set_verbosity_error()
    library_logging.disable_progress_bar()
    try:
        yield
    finally:
        library_logging.set_verbosity(verbosity)
        if had_progress_bars:
            library_logging.enable_progress_bar()
