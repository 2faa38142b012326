"""The disk cache of SPIR-V and of drivers' pipelines.

A stale hit would be a wrong answer, so no key is made from what a program's source is thought to depend on. The
front end always runs, and the key is made from the code that it produced.
"""
