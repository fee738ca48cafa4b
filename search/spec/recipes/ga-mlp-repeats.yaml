# Table 12: GA-MLP with batch norm, five times with one seed and once with each of five.
name: ga-mlp-repeats
seeds: 5
repeats: 5
table: table-12
space:
  model: ga-mlp
  batch_norm: true
