"""The entities of a dataset, from tables and from the files that other tools write."""
