"""Matplotlib figures. The page sets these panels side by side, and a paper each alone."""
