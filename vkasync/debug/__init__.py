"""Tools for finding out what a task does: the Python device, and tracing."""
