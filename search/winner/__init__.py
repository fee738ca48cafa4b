"""It holds only the module that logged MLflow models name as their loader."""
