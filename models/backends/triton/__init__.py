"""The GPU's fast form: one Triton program takes a run through a whole epoch."""
