"""The words and columns of the report that depend on what its models predict."""

from privtune.dataset.target import Target, TwoClasses
from privtune.results.report.text import on_test


def shown_measures(objective: str, target: Target) -> list[str]:
    """Return the objective, its measure on the test split, and three more test measures."""
    if isinstance(target, TwoClasses):
        others = ["test_balanced_accuracy", "test_recall", "test_accuracy"]  # As in the paper.
    elif target.is_exclusive:
        others = ["test_balanced_accuracy", "test_f1", "test_accuracy"]
    else:
        others = ["test_average_precision", "test_balanced_accuracy", "test_recall"]
    return list(dict.fromkeys([objective, on_test(objective), *others]))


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
