"""The models of a search: finding the one that a user names, and assembling it from its run."""
