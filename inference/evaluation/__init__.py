"""Measuring a model on labelled images, and choosing its threshold."""
