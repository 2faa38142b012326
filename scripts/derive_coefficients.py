"""Writes vkasync/frontend/library/coefficients.py. Needs mpmath; run `ruff format` on the result."""

import itertools
import struct
from pathlib import Path

import mpmath as mp

mp.mp.prec = 300
PRECISIONS = (24, 53)
TARGET = Path(__file__).parent.parent / "vkasync/frontend/library/coefficients.py"
HEADER = '''"""Polynomials, highest power first, and split constants: each for f32, then for f64.

Written by scripts/derive_coefficients.py. Each polynomial interpolates its function at Chebyshev nodes in
300-bit arithmetic, and has the lowest degree that meets the script's tolerance.
"""

from vkasync.frontend.library.representation import typed_rows
'''


def rounded(value, bits):
    with mp.workprec(bits):
        return +value


def fit(function, low, high, tolerance):
    """`tolerance` is the largest absolute error, in units of 2 ** -precision."""
    rows = []
    for bits in PRECISIONS:
        for terms in itertools.count(2):
            # The offset keeps every node off the removable singularity at zero.
            row, error = mp.chebyfit(lambda x: function(x + mp.mpf(2) ** -70), [low, high], terms, error=True)
            if error < tolerance * 2.0**-bits:
                rows.append([rounded(each, bits) for each in row])
                break
    return rows


def of_square(function):
    return lambda square: function(mp.sqrt(square))


def split(value, *rows):
    """Parts with the given numbers of bits, whose sum approaches `value`."""
    result = []
    for widths in rows:
        parts = []
        for bits in widths:
            parts.append(rounded(value - sum(parts), bits))
        result.append(parts)
    return result


def double_word(value):
    return split(value, (24, 24), (53, 53))


def scaled_erfc(t):
    x = 2 * (1 + t) / (1 - t)
    return mp.erfc(x) * mp.exp(x * x) * (x + 0.5)


def stirling_rest(inverse):
    z = 1 / inverse
    return z * (mp.loggamma(z) - (z - 0.5) * mp.log(z) + z - mp.log(2 * mp.pi) / 2)


def definitions():
    def odd(function, high, tolerance):
        return fit(of_square(lambda x: (function(x) - x) / x**3), 0, high**2, tolerance)

    yield "EXP", "(exp(r) - 1 - r) / r**2", fit(lambda r: (mp.expm1(r) - r) / r**2, -0.3475, 0.3475, 0.5)
    yield "LOG", "(log(1 + f) - f) / f**2", fit(lambda f: (mp.log1p(f) - f) / f**2, -0.293, 0.4143, 0.6)
    rest = of_square(lambda s: (2 * mp.atanh(s) - 2 * s - 2 * s**3 / 3) / s**5)
    yield "ATANH", "(2 atanh(s) - 2 s - 2 s**3 / 3) / s**5, in s**2", fit(rest, 0, 0.1716**2, 1)
    yield "SIN", "(sin(r) - r) / r**3, in r**2", odd(mp.sin, 0.787, 0.5)
    yield (
        "COS",
        "(cos(r) - 1) / r**2, in r**2",
        fit(of_square(lambda r: (mp.cos(r) - 1) / r**2), 0, 0.62, 0.2),
    )
    yield "SIN_PI", "(sin(pi r) / pi - r) / r**3, in r**2", odd(lambda r: mp.sinpi(r) / mp.pi, 0.5, 0.3)
    yield "ASIN", "(asin(s) - s) / s**3, in s**2", odd(mp.asin, 0.5, 0.5)
    yield "ATAN", "(atan(t) - t) / t**3, in t**2", odd(mp.atan, 0.5, 0.5)
    yield "ERF", "erf(x) / x - 1, in x**2", fit(of_square(lambda x: mp.erf(x) / x - 1), 0, 1, 0.1)
    yield "ERFC", "erfc(x) exp(x**2) (x + 1/2), in (x - 2) / (x + 2)", fit(scaled_erfc, -0.6, 0.867, 0.2)
    yield (
        "STIRLING",
        "z times what Stirling's formula lacks, in 1 / z**2",
        fit(of_square(stirling_rest), 0, 1 / 64, 0.03),
    )
    for name, root in (("LGAMMA_NEAR_1", 1), ("LGAMMA_NEAR_2", 2)):
        rows = fit(lambda t, root=root: mp.loggamma(root + t) / t, -0.125, 0.125, 0.1)
        yield name, f"lgamma({root} + t) / t", rows
    yield "LN2_PARTS", "an exponent times the first part is exact", split(mp.log(2), (15, 24), (41, 53))
    parts = split(mp.pi / 2, (12, 12, 12, 24), (33, 33, 33, 53))
    yield "HALF_PI_PARTS", "a count below 2**12 (f64: 2**20) times any part but the last is exact", parts
    yield "QUARTER_PI_PARTS", "three times the first part is exact", split(mp.pi / 4, (22, 24), (51, 53))
    for name, value in {
        "LOG10_E": 1 / mp.log(10),
        "HALF_PI": mp.pi / 2,
        "LOG_SQRT_TAU": mp.log(2 * mp.pi) / 2,
        "TWO_THIRDS": mp.mpf(2) / 3,
    }.items():
        yield name, "", double_word(value)


def shortest(value, bits):
    """The shortest decimal that reads back as `value`."""
    code = "f" if bits == 24 else "d"
    candidates = (float(f"{float(value):.{digits}g}") for digits in range(1, 18))
    return next(each for each in candidates if struct.pack(code, each) == struct.pack(code, float(value)))


def main():
    lines = [HEADER]
    for name, meaning, rows in definitions():
        written = (
            str(tuple(shortest(each, bits) for each in row))
            for row, bits in zip(rows, PRECISIONS, strict=True)
        )
        lines += [f"# {meaning}"] * bool(meaning) + [f"{name} = typed_rows({', '.join(written)})"]
    with mp.workprec(1400):
        digits = f"{int(2 / mp.pi * 2**1216):x}"
    pieces = "\n".join(f'"{digits[start : start + 76]}"' for start in range(0, len(digits), 76))
    lines += ["# the fraction of 2 / pi, in hexadecimal", f"TWO_OVER_PI = (\n{pieces}\n)\n"]
    TARGET.write_text("\n".join(lines))


if __name__ == "__main__":
    main()
