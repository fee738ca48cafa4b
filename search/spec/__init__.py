"""What the user asked for: keys, ranges, recipes and the papers' tables."""
