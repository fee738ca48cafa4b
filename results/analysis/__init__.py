"""What a search's scores say, and how surely. docs/results.md has the methods."""
