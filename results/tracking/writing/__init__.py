"""Two ways to put a batch of runs into MLflow: its client, and SQL on a local store."""
