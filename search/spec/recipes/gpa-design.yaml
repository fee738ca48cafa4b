# Table 4: GPA's prior graph, privacy nodes, reshape layer and flag.
name: gpa-design
seeds: 5
table: table-4
space:
  - {model: gpa, prior: misplaced, privacy_features: trained, reshape: true, flag: true}
  - {model: gpa, prior: [misplaced, cooccurrence, bipartite], privacy_features: pretrained, reshape: true, flag: true}
  - {model: gpa, prior: bipartite, privacy_features: pretrained, reshape: true, flag: false}
  - {model: gpa, prior: bipartite, privacy_features: [pretrained, trained, random, zero], reshape: false, flag: false}
