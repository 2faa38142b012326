"""Lists, deques, dicts and sets. This package joins Python's syntax to their methods, which are in
`library.containers`, and those to their storage, which is in `shaders.containers`.
"""

# Importing these fills the tables in `context` and `container_types`.
from vkasync.frontend.containers import iteration, methods, subclasses, syntax  # noqa: F401
