"""Arrays: making them, taking views of them, and reaching their elements."""
