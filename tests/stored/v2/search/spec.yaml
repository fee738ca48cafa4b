# Run on the synthetic dataset f8de40452979592c.
name: stored
sampler: tpe
trials: 3
racing: false
seeds: [789, 790]
folds: 1
repeats: 1
objective: val_balanced_accuracy
space:
  model: mlp
  input: both
  confidence: true
  depth: [1, 2]
  width: 4
  lr:
    low: 0.01
    high: 0.1
    log: true
  max_epochs: 8
