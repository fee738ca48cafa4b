# Run on the synthetic dataset e59da6219c6a1d0b.
name: stored
sampler: grid
racing: false
seeds: [789, 790]
folds: 2
repeats: 1
objective: val_average_precision
space:
  model: mlp
  input: entities+scenes
  depth: 1
  width: 4
  lr: 0.05
  max_epochs: 8
  tune_threshold: true
