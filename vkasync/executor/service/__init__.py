"""Runs many submissions at once, in slices, with the shared variant of each program; see `shaders.tenancy`."""
