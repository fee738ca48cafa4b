"""Wording that messages and reports share."""


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 seed" and "1,200 seeds"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
