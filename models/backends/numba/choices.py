"""The activations that the kernels implement. A kernel knows each by its position here.

They have a file of their own so that planning a search can read them without importing Numba.
"""

COMPILED_ACTIVATIONS = ("relu", "leaky_relu", "gelu", "silu", "tanh")
