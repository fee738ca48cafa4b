"""The training protocol, the loop that follows it, checkpoints and measures."""
