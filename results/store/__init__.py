"""The search folder: records, weights and checkpoints."""
