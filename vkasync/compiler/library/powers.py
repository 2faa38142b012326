"""Powers of floats."""
