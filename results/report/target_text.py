"""The words of the report that depend on what its models predict."""

from privtune.dataset.target import Target, TwoClasses


def recall_title(target: Target) -> str:
    """Return a name such as "recall on private", for a figure."""
    return f"recall on {target.positive}" if isinstance(target, TwoClasses) else "mean recall"


def recall_note(target: Target) -> str:
    if isinstance(target, TwoClasses):
        return f"Recall is that of the class {target.positive}."
    return measures_note(target)


def measures_note(target: Target) -> str:
    """Say which classes or labels the measures are about."""
    if isinstance(target, TwoClasses):
        return f"The positive class is {target.positive}."
    if target.is_exclusive:
        return (
            f"Balanced accuracy is the mean recall of the {target.summary}. A measure such as the "
            "AUC is the mean over them, each against the rest."
        )
    return f"A measure such as the average precision is the mean over the {target.summary}."
