# Table 8: the models that join objects, scenes and the users' tags.
name: multimodal
seeds: 5
table: table-8
space:
  - {model: [all-private, all-public, random]}
  - {model: pcnh, input: imagenet}
  - {model: svm, input: concat}
  - {model: [dmfp, gmmf, s2p]}
