# Table 10: the MLP with and without confidences, normalisation, batch norm and a weighted loss.
name: mlp-variants
seeds: 5
table: table-10
space:
  - &plain
    model: mlp
    normalize: [none, zscore]
    confidence: [false, true]
  - {<<: *plain, batch_norm: true}
  - {<<: *plain, weighted_loss: true}
