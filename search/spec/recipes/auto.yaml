# A good default search, over whatever features the dataset has.
name: auto
sampler: tpe
trials: 40
time: 8m
racing: true
seeds: 5
objective: val_balanced_accuracy
space:
  - model: mlp
    input: [entities, scenes, both]
    confidence: [false, true]
    normalize: [none, zscore]
    depth: [1, 2]
    width: [16, 32, 64]
    dropout: [0, 0.2, 0.35, 0.5]
    weight_decay: {low: 1e-5, high: 1e-2, log: true}
    lr: {low: 1e-3, high: 1e-2, log: true}
    weighted_loss: true
    max_epochs: 100
  - model: svm
    input: [entities, scenes, both]
    normalize: [none, zscore]
    c: {low: 1e-4, high: 1, log: true}
    class_weights: balanced
