# Beyond the papers: does a choice in a graph network help in general? About 300 runs.
name: gnn-space
sampler: random
trials: 20
ablate: [conv, prior, depth, skip, aggregation, batch_norm]
# The settings vary far more than the seeds do, so the runs are spent on settings.
seeds: 1
space:
  model: gnn
  conv: [gcn, gat, sage, gin, gated]
  prior: [none, bipartite, cooccurrence]
  depth: [1, 2, 3]
  skip: [none, sum, concat]
  aggregation: [sum, mean, max]
  batch_norm: [false, true]
  width: [8, 16]
  pooling: [sum, mean, max]
  pre_layers: [1, 2]
  lr: [0.001, 0.003, 0.01]
  top_entities: 80
  weighted_loss: true
  max_epochs: 50
