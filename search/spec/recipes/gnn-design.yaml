# Beyond the papers: five graph layers with and without edges, then one choice at a time.
name: gnn-design
seeds: 5
space:
  - {model: gnn, conv: [gcn, gat, sage, gin, gated], prior: [bipartite, cooccurrence, none]}
  - {model: gnn, depth: [1, 3]}
  - {model: gnn, width: [8, 32]}
  - {model: gnn, pooling: [sum, mean, privacy]}
  - {model: gnn, residual: true}
