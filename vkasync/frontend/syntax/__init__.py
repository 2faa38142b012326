"""A handler for each of Python's statements and expressions. `await` is in `awaits`."""
