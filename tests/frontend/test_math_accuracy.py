"""Every float function keeps its documented error bound, over its whole range and at its edges.

VKASYNC_MATH_SAMPLES=n draws n arguments of each kind, and runs every function in every setting.
"""

import itertools
import math
import os
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from tests.frontend.math_cases import CASES, EXACT, IDENTITIES, WIDE, Draw
from tests.frontend.math_devices import evaluate
from vkasync.frontend.intrinsics import raw_divide, raw_floor, raw_fma, raw_sqrt
from vkasync.frontend.library.catalogue import MATH_FUNCTIONS

SAMPLES = int(os.environ.get("VKASYNC_MATH_SAMPLES", 0))
REFERENCE_ERROR = 0.002  # in ulp of an f64
ALL = tuple(CASES)
# Between them these reach all the code that depends on a trait, or that treats subnormals apart.
REFINED = ALL if SAMPLES else ("/", "%", "sqrt", "fma")
SIMULATED = ALL if SAMPLES else (*REFINED, "**", "sin", "ldexp", "nextafter", "ulp")
UNEVEN = ALL if SAMPLES else (*REFINED, "//", "remainder", "cbrt", "atan2", "ldexp", "frexp fraction")


class Setting(NamedTuple):
    dtype: type
    profile: str
    names: tuple[str, ...]
    device: str | None = None

    @property
    def count(self):
        return max(SAMPLES // 100, 30) if self.device else SAMPLES or 400

    def __str__(self):
        return f"{self.dtype.__name__}-{self.profile}-{self.device or 'vulkan'}"


SETTINGS = [
    *(Setting(dtype, "native", ALL) for dtype in (np.float32, np.float64)),
    *(Setting(dtype, "poorest", REFINED) for dtype in (np.float32, np.float64)),
    *(Setting(dtype, "loose", SIMULATED, "simulator") for dtype in (np.float32, np.float64)),
    Setting(np.float32, "uneven", UNEVEN, "simulator"),
]


@cache
def arguments(name, dtype, count):
    """A row for each argument. The case's identities come first."""
    case, draw = CASES[name], Draw(dtype, count, seed=list(name.encode()))
    known = np.reshape([each[:-1] for each in IDENTITIES.get(name, [])], (-1, case.arity)).T
    edges = np.reshape(np.meshgrid(*[draw.edges()] * case.arity), (case.arity, -1))
    with np.errstate(all="ignore"):
        drawn = [np.concatenate(each) for each in case.arguments(draw)]
        return np.concatenate([known, edges, drawn], axis=1).astype(dtype)


def is_subnormal(x, dtype):
    return (x != 0) & (abs(x) < np.finfo(dtype).tiny)


def readings(given):
    """The arguments as they are, then with each choice of rows having signed zeros for its subnormals."""
    flushed = np.where(is_subnormal(given, given.dtype), np.copysign(0, given), given)
    return [np.array(rows) for rows in itertools.product(*zip(given, flushed, strict=True))]


def expected(name, given):
    case = CASES[name]
    return case.reference(*(given if case.bound == EXACT else given.astype(WIDE))).astype(WIDE)


# Each gives zero for a subnormal only if its operation flushes. A device may keep them in some and not others.
PROBES = (
    lambda x: 0.5 * x,
    lambda x: x + x,
    lambda x: x != 0,
    lambda x: abs(x),
    lambda x: max(x, 0),
    lambda x: raw_fma(x, 0.5, x),
    lambda x: raw_divide(x, 3.0),
    lambda x: raw_sqrt(x),
    lambda x: raw_floor(-x),
)


@cache
def results(setting):
    """For each name; with whether every operation keeps subnormals."""
    rows = [arguments(name, setting.dtype, setting.count) for name in setting.names]
    rows += [np.full((1, 1), np.finfo(setting.dtype).tiny / 4, setting.dtype)] * len(PROBES)
    functions = [(CASES[name].function, CASES[name].arity) for name in setting.names]
    functions += [(probe, 1) for probe in PROBES]
    length = max(row.shape[1] for row in rows)
    x, y = (np.array([np.resize(row[side], length) for row in rows]) for side in (0, -1))
    options = {"device": setting.device, "subgroup_size": 4} if setting.device else {}
    table = evaluate(tuple(functions), x, y, setting.profile, **options)
    found = {name: table[at, : rows[at].shape[1]] for at, name in enumerate(setting.names)}
    return found, bool(table[-len(PROBES) :, 0].all())


def errors_in_ulp(found, exact, least_size):
    """Infinite where a NaN, an infinity or the sign of a zero is wrong."""
    limits = np.finfo(found.dtype)
    size = np.clip(abs(exact), np.maximum(limits.tiny, least_size), limits.max)
    unit = np.ldexp(WIDE(1), np.frexp(size)[1] - 1 - limits.nmant)
    errors = np.nan_to_num(abs(found - exact) / unit, nan=np.inf, posinf=np.inf)
    errors[np.isinf(found) & (found == exact.astype(found.dtype))] = 0
    errors[np.isnan(found) & np.isnan(exact)] = 0
    errors[(exact == 0) & ((found != 0) | (np.signbit(found) != np.signbit(exact)))] = np.inf
    return errors


def errors_beyond_allowances(name, given, found, keeps_subnormals):
    """The allowances are those that docs/math.md makes."""
    x, y, exact, limits = given[0], given[-1], expected(name, given), np.finfo(found.dtype)
    errors = errors_in_ulp(found, exact, least_size=(x < 0) & (name == "lgamma"))
    underflows = is_subnormal(exact, found.dtype)
    if CASES[name].bound != EXACT or name in ("fma", "round"):
        errors[underflows] -= 1
    if name == "round":  # a power of ten that the type cannot hold
        errors[abs(y) > (10 if found.dtype == np.float32 else 22)] -= 1
    if not keeps_subnormals:
        errors[underflows & (found == 0)] = 0
        if name in ("%", "//", "remainder"):
            errors[(abs(y) >= limits.tiny) & (abs(y) < limits.tiny / limits.eps)] = 0
        if name == "fma":  # the addend is made from this product
            errors[(x != 0) & (y != 0) & (abs(x * y) < limits.tiny)] = 0
    return errors


@np.errstate(all="ignore")
def worst_error(setting, name):
    """With a description of where it is."""
    given, (table, keeps_subnormals) = arguments(name, setting.dtype, setting.count), results(setting)
    found, allowed = table[name], [given] if keeps_subnormals else readings(given)
    errors = np.min([errors_beyond_allowances(name, each, found, keeps_subnormals) for each in allowed], 0)
    at = np.argmax(errors)
    wanted = " or ".join(dict.fromkeys(str(expected(name, each[:, [at]])[0]) for each in allowed))
    return errors[at], f"{name} of {given[:, at].tolist()} gave {float(found[at])!r}, not {wanted}"


@pytest.mark.parametrize("setting", [each for each in SETTINGS if each.device], ids=str)
def test_the_probes_find_whether_subnormals_are_kept(setting):
    assert results(setting)[1] == (setting.profile != "uneven")


@pytest.mark.parametrize(
    ("setting", "name"), [(setting, name) for setting in SETTINGS for name in setting.names], ids=str
)
def test_error_is_within_the_bound(request, setting, name):
    if np.finfo(WIDE).nmant < np.finfo(setting.dtype).nmant + 10:
        pytest.skip("needs a long double that is wider than a double")
    if not setting.device:
        request.getfixturevalue("needs_vulkan")
    error, where = worst_error(setting, name)
    print(f"{setting} {name}: {float(error):.3f} ulp")
    bound = CASES[name].bound
    assert error <= bound + (REFERENCE_ERROR if bound and setting.dtype is np.float64 else 0), where
    identities = [setting.dtype(each[-1]) for each in IDENTITIES.get(name, [])]
    assert list(results(setting)[0][name][: len(identities)]) == identities


def documented_bounds():
    text = (Path(__file__).parents[2] / "docs/math.md").read_text()
    rows = re.findall(r"^\| (`.*`) \| (exact|[\d.]+) \|", text, re.MULTILINE)
    return {
        name: EXACT if bound == "exact" else float(bound)
        for names, bound in rows
        for name in re.findall("`(.*?)`", names)
    }


def test_the_documented_bounds_are_the_tested_ones():
    documented = documented_bounds()
    assert documented.pop("pow") == documented["**"]
    assert set(documented.items()) == {(name.split()[0], case.bound) for name, case in CASES.items()}


def test_only_sums_are_missing_from_the_math_module():
    functions = {each for name, each in vars(math).items() if callable(each) and name[0] != "_"}
    missing = {each.__name__ for each in functions - set(MATH_FUNCTIONS)}
    assert missing - {"floor", "ceil", "trunc", "dist", "prod"} <= {"fsum", "sumprod"}
