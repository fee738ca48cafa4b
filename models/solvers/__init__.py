"""Fitting the models that have no epochs."""
