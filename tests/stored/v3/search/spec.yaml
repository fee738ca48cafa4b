# Run on the synthetic dataset 122f6a4f97bd94cb.
name: stored
sampler: qmc
trials: 2
racing: false
seeds: [789, 790]
folds: 1
repeats: 1
objective: val_balanced_accuracy
space:
  model: gnn
  nodes: instances
  edges: [overlap, relations]
  min_confidence: 0.8
  depth: 1
  width: 8
  lr: 0.05
  max_epochs: 8
