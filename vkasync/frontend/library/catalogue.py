"""The `math` module's functions, each with its implementation and how its arguments are converted.

- "floats": all to the float type that `/` would give them;
- "integers": all to their common integer type;
- "float, integer": the first as for "floats"; the others keep their integer types.

Keyword arguments are passed on as they are. `floor`, `ceil`, `trunc` and `dist` are in
`frontend.standard.math_functions`, and `prod` is in `frontend.standard.reductions`.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

from vkasync.frontend.library import (
    division,
    exponentials,
    floats,
    fused,
    hyperbolic,
    inverse_trigonometry,
    logarithms,
    number_theory,
    powers,
    remainders,
    representation,
    special,
    trigonometry,
)

Takes = Literal["floats", "integers", "float, integer"]


def _named(module: object, names: str, takes: Takes = "floats") -> dict[Any, Any]:
    """Leaves out what this version of Python lacks."""
    present = (name for name in names.split() if hasattr(math, name))
    return {getattr(math, name): (getattr(module, name), takes) for name in present}


MATH_FUNCTIONS: dict[Callable[..., Any], tuple[Callable[..., Any], Takes]] = {
    math.fabs: (abs, "floats"),
    math.pow: (powers.power, "floats"),
    **_named(division, "sqrt"),
    **_named(exponentials, "exp exp2 expm1"),
    **_named(floats, "isclose"),
    **_named(fused, "fma"),
    **_named(hyperbolic, "sinh cosh tanh asinh acosh atanh"),
    **_named(inverse_trigonometry, "asin acos atan atan2"),
    **_named(logarithms, "log log2 log10 log1p"),
    **_named(number_theory, "gcd lcm isqrt factorial comb perm", "integers"),
    **_named(powers, "cbrt hypot"),
    **_named(remainders, "fmod remainder"),
    **_named(representation, "copysign modf frexp isnan isinf isfinite nextafter ulp"),
    **_named(representation, "signbit isnormal issubnormal fmin fmax"),
    **_named(representation, "ldexp", "float, integer"),
    **_named(special, "erf erfc gamma lgamma"),
    **_named(trigonometry, "sin cos tan degrees radians"),
}
