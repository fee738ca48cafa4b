"""Serving the MLflow UI on this machine, and linking to the searches in it."""
