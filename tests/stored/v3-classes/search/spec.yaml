# Run on the synthetic dataset 78f76d63c9320bce.
name: stored
sampler: grid
racing: false
seeds: [789, 790]
folds: 1
repeats: 1
objective: val_recall_at_precision_75
space:
- model: mlp
  input: entities+scenes
  depth: 1
  width: 4
  lr: 0.05
  max_epochs: 8
  tune_threshold: true
- model: logistic
  c: 1.0
