"""Getting runs trained: Ray Tune, retries and progress."""
