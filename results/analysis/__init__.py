"""What a search's scores say, and how surely. docs/statistics.md has the methods."""
