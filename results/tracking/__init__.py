"""MLflow as a view of the search folders."""
