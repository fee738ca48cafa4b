"""The compiled form of `gnn`.

It takes one distinct image at a time forward and backward, so that the image's states stay in the
cache, and it sends messages along the prior's edges alone. `program` writes a network as a list of
operations, and `epoch` runs that list with the kernels of `dense` and `messages`.
"""
