"""Which runs come next: the Optuna study, racing and the time budget."""
