"""Arithmetic and comparisons of single numbers."""
