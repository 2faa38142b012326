"""Making an exception, and sending it on its way. `try` itself is in `syntax`."""
