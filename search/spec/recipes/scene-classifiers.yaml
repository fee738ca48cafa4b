# Table 9: SVMs, S2P and a fine-tuned ResNet on the scene.
name: scene-classifiers
seeds: 5
table: table-9
space:
  - {model: svm, input: [image_tags, scene_tags, scenes]}
  - {model: resnet-ft}
  - {model: s2p, depth: [0, 1, 2]}
