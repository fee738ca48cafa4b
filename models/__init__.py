"""The model families and their trainer. Nothing here imports Ray, Optuna, MLflow or pydantic.

Each of these imports only from those below it:

    stored_keys  the configuration of a stored run or model
    catalog      finds a family by its name
    families/    one file for each family: its keys, its inputs and its module
    own/         reading a user's own module class: its constructor, its forward, its source
    backends/    fast forms: Numba kernels for the CPU, and stacked tensors for any device
    training/    the protocol, the loop, checkpoints and measures
    networks/    the plain modules that more than a family's own file needs
    config       the keys of every family, and what a family must provide
    fast_forms   what a fast form must provide
    update_rules the optimisers' step, as the fast forms take it
    inputs/      from a dataset to tensors
"""
