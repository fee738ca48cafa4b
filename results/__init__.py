"""The search folder, and all that is made from it."""
