# Figure 9: the MLP on entity counts, at each depth and width.
name: mlp-grid
sampler: grid
seeds: 5
objective: val_balanced_accuracy
space:
  model: mlp
  depth: [1, 2, 3, 5, 7, 10]
  width: [4, 8, 16, 32, 64, 128]
  normalize: zscore
