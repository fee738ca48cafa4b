# A good default search, over whatever features the dataset has.
name: auto
sampler: tpe
trials: 40
time: 8m
racing: true
seeds: 5
# The AUC is less noisy than the balanced accuracy, for which each run then tunes its threshold.
objective: val_auc
space:
  - model: [logistic, gmmf]
    # Every union of the sources. The search leaves out those that the dataset lacks.
    input: &unions [
      entities, scenes, tags, image, imagenet, concepts, both, entities+tags, entities+image,
      entities+imagenet, entities+concepts, scenes+tags, scenes+image, scenes+imagenet,
      scenes+concepts, tags+image, tags+imagenet, tags+concepts, image+imagenet, image+concepts,
      imagenet+concepts, entities+scenes+tags, entities+scenes+image, entities+scenes+imagenet,
      entities+scenes+concepts, entities+tags+image, entities+tags+imagenet, entities+tags+concepts,
      entities+image+imagenet, entities+image+concepts, entities+imagenet+concepts,
      scenes+tags+image, scenes+tags+imagenet, scenes+tags+concepts, scenes+image+imagenet,
      scenes+image+concepts, scenes+imagenet+concepts, tags+image+imagenet, tags+image+concepts,
      tags+imagenet+concepts, image+imagenet+concepts, entities+scenes+tags+image,
      entities+scenes+tags+imagenet, entities+scenes+tags+concepts, entities+scenes+image+imagenet,
      entities+scenes+image+concepts, entities+scenes+imagenet+concepts,
      entities+tags+image+imagenet, entities+tags+image+concepts, entities+tags+imagenet+concepts,
      entities+image+imagenet+concepts, scenes+tags+image+imagenet, scenes+tags+image+concepts,
      scenes+tags+imagenet+concepts, scenes+image+imagenet+concepts, tags+image+imagenet+concepts,
      entities+scenes+tags+image+imagenet, entities+scenes+tags+image+concepts,
      entities+scenes+tags+imagenet+concepts, entities+scenes+image+imagenet+concepts,
      entities+tags+image+imagenet+concepts, scenes+tags+image+imagenet+concepts,
      entities+scenes+tags+image+imagenet+concepts]
    confidence: [false, true]
  - model: svm
    input: *unions
    # On z-scored entities the solver can take a minute, and scores worse.
    normalize: none
    c: {low: 1e-4, high: 1, log: true}
    class_weights: balanced
    tune_threshold: true
  - model: mlp
    input: *unions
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
