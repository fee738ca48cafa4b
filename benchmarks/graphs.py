"""The trainer on graphs of instances, against a plain PyTorch Geometric loop on the same core.

    python benchmarks/graphs.py DATASET

DATASET has relations, as nci1 does. Both sides train GIN, 3 × 32 with batch norm and sum pooling,
with Adam on batches of one size, and score the validation split after each epoch.
"""

import argparse
import statistics
import time
from itertools import pairwise

import numpy as np
import torch
from common import FIRST_SEED, describe, hardware, record
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINConv, global_add_pool

from privtune.dataset.assignments import TRAIN, VAL
from privtune.features import open_dataset
from privtune.models.config import Run
from privtune.models.families.gnn import GNN
from privtune.models.inputs.examples import Examples
from privtune.models.training.trainer import train

WIDTH, DEPTH, RATE = 32, 3, 0.003


class PlainGin(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.embedding = nn.Linear(inputs, WIDTH)
        self.convs = nn.ModuleList(
            GINConv(nn.Sequential(nn.Linear(*sizes), nn.ReLU(), nn.Linear(WIDTH, WIDTH)), 0, True)
            for sizes in pairwise([WIDTH] * (DEPTH + 1))
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(WIDTH) for _ in range(DEPTH))
        self.head = nn.Sequential(nn.Linear(WIDTH, WIDTH // 2), nn.ReLU(), nn.Linear(WIDTH // 2, 2))

    def forward(self, graphs):
        x = self.embedding(graphs.x)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(conv(x, graphs.edge_index)).relu()
        return self.head(global_add_pool(x, graphs.batch))


def as_data(config, examples):
    graphs, rows = config.features().fit(examples).encode(examples)
    kinds = torch.eye(len(examples.entities) + 1)
    data = []
    for row, label in zip(rows, examples.labels.tolist(), strict=True):
        graph = graphs[np.array([row])]
        edge_index = torch.from_numpy(graph.edge_index)
        data.append(Data(kinds[graph.kinds], edge_index, y=torch.tensor([label])))
    return data


def plain_seconds(config, examples, data):
    torch.manual_seed(FIRST_SEED)
    started = time.process_time()
    train_data, val_data = (
        [data[at] for at in np.flatnonzero(examples.splits == split)] for split in (TRAIN, VAL)
    )
    model = PlainGin(data[0].num_features)
    optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True)
    for _ in range(config.max_epochs):
        model.train()
        for graphs in DataLoader(train_data, config.batch_size, shuffle=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(graphs), graphs.y).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            for graphs in DataLoader(val_data, config.batch_size):
                nn.functional.cross_entropy(model(graphs), graphs.y).item()
    return time.process_time() - started


def our_seconds(config, examples):
    started = time.process_time()
    (result,) = train([Run(config, FIRST_SEED)], examples)
    assert result.epochs == config.max_epochs, result.error
    return time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()
    torch.set_num_threads(1)
    dataset = open_dataset(args.data)
    examples = Examples.of(dataset)
    graph = {"nodes": "instances", "edges": "relations"}
    network = {"conv": "gin", "depth": DEPTH, "width": WIDTH, "batch_norm": True, "pooling": "sum"}
    config = GNN(**graph, **network, lr=RATE, max_epochs=args.epochs)
    data = as_data(config, examples)

    print(hardware())
    pairs = [(plain_seconds(config, examples, data), our_seconds(config, examples)) for _ in "123"]
    plain, ours = (statistics.median(side) / args.epochs for side in zip(*pairs, strict=True))
    print(f"seconds for an epoch: {plain:.3f} in the plain loop, {ours:.3f} in privtune")
    what = "epochs a second of GIN on graphs of instances"
    record(what, describe(dataset), "a plain PyG loop with a `DataLoader`", plain / ours, 2)


if __name__ == "__main__":
    main()
