"""A file for each model family. `catalog.families` imports them all, which registers them."""
