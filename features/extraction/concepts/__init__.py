"""Scoring photos against phrases that the user chooses, with an image-text model."""
