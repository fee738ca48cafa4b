"""The errors that reach a user as one plain message."""

import difflib
from collections.abc import Iterable


class PrivtuneError(Exception):
    """The work could not be done. The message says why and what to do (exit status 1)."""


class InputError(PrivtuneError, ValueError):
    """A file, spec or argument is wrong. The message names it and the cause (exit status 2)."""


class ArgumentTypeError(InputError, TypeError):
    """An argument of a public function has the wrong type."""


class DamagedFileError(InputError):
    """A file that privtune has stored is no longer as it was written."""


class FolderInUseError(InputError):
    """Another process holds a folder's lock."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that names the closest known word, or all of them if none is close."""
    known = sorted(known)
    closest = difflib.get_close_matches(word.casefold(), known, n=1)
    return f"Did you mean {closest[0]!r}?" if closest else f"Choose from: {', '.join(known)}."
