"""Ray Tune as a pool of workers, and what a worker does with a pack."""
