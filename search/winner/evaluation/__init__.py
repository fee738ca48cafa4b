"""Measuring stored models on labelled images: one model, two models, and a new threshold."""
