# Do edges help? An MLP, a network with no edges, and one for each kind of edge, tuned alike.
# As Errica et al. (2020) ask, each gets the same budget: the same four settings, and no race.
name: graph-or-not
seeds: 5
objective: val_auc
space:
  - &tuning
    model: mlp
    depth: 3
    width: [16, 32]
    lr: [0.002, 0.005]
    weighted_loss: true
    tune_threshold: true
    max_epochs: 40
    schedule: constant
    patience: 10
    monitor: val_auc
  - <<: *tuning
    model: gnn
    nodes: instances
    edges: [none, relations, overlap, nearest, full]
    # This layer keeps a node apart from its neighbours, so useless edges cost it little.
    conv: sage
    aggregation: sum
    pooling: sum
    batch_norm: true
