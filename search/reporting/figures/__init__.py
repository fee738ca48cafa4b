"""Matplotlib figures. The page sets these panels side by side, and a paper each alone."""

from privtune.search.reporting.figures.attributions import draw_attributions
from privtune.search.reporting.text import SYNTHETIC_NOTE

__all__ = ["SYNTHETIC_NOTE", "draw_attributions"]
