"""Ray Tune as a pool of workers."""
