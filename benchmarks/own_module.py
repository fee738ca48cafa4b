"""A module as a user would bring it, for the workload `own-module`."""

from torch import nn


class Gated(nn.Module):
    def __init__(self, inputs, hidden=32, drop=0.2):
        super().__init__()
        self.value = nn.Linear(inputs, hidden)
        self.gate = nn.Linear(inputs, hidden)
        self.head = nn.Sequential(nn.BatchNorm1d(hidden), nn.Dropout(drop), nn.Linear(hidden, 2))

    def forward(self, x):
        return self.head(self.value(x) * self.gate(x).sigmoid())
