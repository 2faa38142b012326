"""Seeded random programs, run on a device and in CPython.

`arithmetic` makes small ones that compute near the limits of every type, and CPython runs them as they stand.
`programs` makes large ones of loops, calls and awaits, whose arithmetic mostly wraps by casts. What stands between
backticks in those is for CPython alone: it keeps results to their width, and counts steps.
"""
