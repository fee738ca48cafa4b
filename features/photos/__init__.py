"""Photo files: finding them, matching their names to labels, and decoding them."""
