"""The ways to train a whole pack at once, in place of its plain modules."""
