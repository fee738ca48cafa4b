# Table 5, with Figures 5 and 6: each model in its chosen form, and the baselines.
name: comparison
seeds: 5
table: table-5
space:
  - {model: [all-private, all-public, random]}
  - {model: person-rule, max_people: [null, 2]}
  - {model: [mlp-image, mlp, ga-mlp, gip, gpa, s2p]}
