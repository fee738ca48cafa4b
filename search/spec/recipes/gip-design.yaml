# Table 3: GIP with fixed, fine-tuned or zero features, its node type and weight decay.
# It needs a dataset extracted --with regions,image,pixels.
name: gip-design
seeds: 5
table: table-3
space:
  - {model: gip, object_features: finetuned, privacy_features: finetuned, weight_decay: [0, 1e-6]}
  - {model: gip, object_features: fixed, privacy_features: fixed, weight_decay: [0, 1e-6]}
  - {model: gip, object_features: fixed, privacy_features: zero, node_type: [true, false]}
