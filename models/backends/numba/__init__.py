"""Epochs that Numba compiles for the CPU. They skip the zeros of inputs and of ReLUs."""
