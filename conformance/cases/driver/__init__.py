"""What the scheduler and the compiler rely on a driver to do."""
