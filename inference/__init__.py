"""A trained model: storing it, applying it and serving it. It knows nothing of searches."""
