"""Links tasks with the scheduler into a `Program`, and caches the result."""
