"""The disk cache of programs and of drivers' pipelines.

A stale hit would be a wrong answer, so no key is made from what a program is thought to depend on. It is made from
what its translation did read (`frontend.reads`), and whatever cannot be checked means a miss.
"""
