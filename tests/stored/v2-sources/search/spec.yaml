# Run on the synthetic dataset c2f094033a439e40.
name: stored
sampler: grid
racing: false
seeds: [789, 790]
folds: 1
repeats: 1
objective: val_balanced_accuracy
space:
  model: [gmmf, dmfp]
