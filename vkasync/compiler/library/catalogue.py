"""The `math` module's functions, each with its implementation and how its arguments are converted.

- "floats": all to the float type that `/` would give them;
- "integers": all to their common integer type;
- "float, integer": the first as for "floats"; the others keep their integer types.

Keyword arguments are passed on as they are. `floor`, `ceil` and `trunc` are in `frontend.builtins`.
"""

from collections.abc import Callable
from typing import Any, Literal

Takes = Literal["floats", "integers", "float, integer"]

MATH_FUNCTIONS: dict[Callable[..., Any], tuple[Callable[..., Any], Takes]] = {}
