"""Packs as batched tensors, which is how a GPU trains many small models at once."""
