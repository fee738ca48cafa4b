"""The compiled forms of the graph models, `gnn` and `gpa`.

`gnn` and `gpa` write a member's forward pass as a list of `operations`, which `epoch` plays
forwards and then backwards. The list is data, so one compiled function serves every design and
every prior graph. It takes so few images at a time that their tensors stay in the cache, and it
sends messages along the prior's edges alone.
"""
