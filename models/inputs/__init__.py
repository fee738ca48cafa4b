"""From a dataset to the tensors that a model reads: nodes, priors, vectors and pixels."""
