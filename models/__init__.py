"""The model families and their trainer. Nothing here imports Ray, Optuna or MLflow."""
