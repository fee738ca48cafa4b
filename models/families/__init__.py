"""A file per model family. The registry finds them all."""
