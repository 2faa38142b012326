"""What a task may name: types, `task`, primitives, vectors and errors. It also finds a function's source."""

import time

#: The package imports this module first, so a file that was last changed before
#: this time holds the code that is running.
LOADED_AT = time.time()
