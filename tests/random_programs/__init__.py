"""Seeded random programs, run on a device and in CPython.

The generator writes one text for both. What stands between backticks is for CPython alone: it wraps results
to their width, and counts steps.
"""
