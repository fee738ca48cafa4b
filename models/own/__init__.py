"""Reading a user's own module class: its constructor, its `forward` and its source."""
