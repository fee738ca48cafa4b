"""The error of a class that was found, but cannot be searched."""


class UnusableModuleError(ValueError):
    """The message is a clause that says why, and what to write."""
