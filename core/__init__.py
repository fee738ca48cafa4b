"""What every other package shares: the errors, and safe ways to write files."""

from privtune.core.errors import InputError, PrivtuneError

__all__ = ["InputError", "PrivtuneError"]
