# Table 11: the same choices for GA-MLP, and its input transform.
name: ga-mlp-variants
seeds: 5
table: table-11
space:
  - &plain
    model: ga-mlp
    normalize: [none, pooled]
    confidence: [false, true]
    batch_norm: false
  - {<<: *plain, transform: true}
  - {<<: *plain, batch_norm: true}
  - {<<: *plain, weighted_loss: true}
