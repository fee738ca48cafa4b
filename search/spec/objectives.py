"""What a search can optimise."""

PARAMETERS = "parameters"
"""The size of the model. It is the one objective of which less is better."""
