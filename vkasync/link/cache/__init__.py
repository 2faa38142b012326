"""The disk cache of SPIR-V and of drivers' pipelines.

A stale hit would be a wrong answer, so no key is made from what a program's source is thought to depend on. The
front end always runs, and the key is made from the code that it produced.
"""

import time

#: This is the first module of the package to load, so a file that changed earlier is the one that is running.
LOADED_AT = time.time()
