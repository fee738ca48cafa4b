"""The best model of a search: keeping it, predicting with it and explaining it."""
