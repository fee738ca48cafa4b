"""How `explain` splits a model's output among the things that it reads."""
