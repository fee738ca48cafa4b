"""From photos to features. Only the workers import the networks."""
