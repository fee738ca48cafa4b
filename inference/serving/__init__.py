"""The model in MLflow: what is logged with it, and how a request becomes its rows.

A search logs its model from a process that never imports torch. So `flavor`, and what it imports,
must not import torch.
"""
