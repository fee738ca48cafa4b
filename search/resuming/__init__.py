"""Going on with the search that a folder holds: its stages, its code and its checkpoints."""
