"""The models of a search: keeping them, applying them, measuring them and explaining them."""
