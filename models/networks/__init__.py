"""The plain PyTorch modules that the families build and the fast forms are tested against."""
