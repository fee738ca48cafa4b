# A good default search, over whatever features the dataset has.
name: auto
sampler: tpe
trials: 40
time: 8m
racing: true
seeds: 5
# The AUC is less noisy than the balanced accuracy, for which each run then tunes its threshold.
# With many labels, it is the mean average precision.
objective: auto
space:
  - model: [logistic, gmmf]
    # Every union of the sources that the dataset has.
    input: unions
    confidence: [false, true]
  - model: svm
    input: unions
    # On z-scored entities the solver can take a minute, and scores worse.
    normalize: none
    c: {low: 1e-4, high: 1, log: true}
    class_weights: balanced
    tune_threshold: true
  - model: mlp
    input: unions
    confidence: [false, true]
    normalize: none
    depth: [1, 2]
    width: [16, 32, 64]
    dropout: [0, 0.2, 0.35, 0.5]
    weight_decay: {low: 1e-5, high: 1e-2, log: true}
    lr: {low: 1e-3, high: 1e-2, log: true}
    weighted_loss: true
    tune_threshold: true
    max_epochs: 100
    schedule: constant
    patience: 6
    monitor: val_auc
