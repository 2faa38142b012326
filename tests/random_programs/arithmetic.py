"""Random arithmetic on values near every limit. The text is ordinary Python, and CPython runs it as it stands.

A module holds many small programs, each a task of its own, so that one compilation serves them all.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

#: The parameters of every program in a module of each family, with their annotations.
FAMILIES = {
    "int": {"a": "int", "b": "int", "c": "int", "x": "float"},
    "i64": {"a": "int", "b": "int", "c": "int", "p": "va.i64", "q": "va.i64"},
    "f64": {"a": "int", "b": "int", "c": "int", "p": "va.i64", "x": "va.f64", "y": "float"},
}
RESULTS = {"int": ["int"], "i64": ["int", "va.i64", "va.i64"], "f64": ["int", "va.i64", "va.f64", "va.f64"]}
#: These give Python's value whenever it fits the result, whatever the integers.
IDIOMS = (
    *("({} + {}) // 2", "({} + {}) >> 1", "{} * {} % {}", "({} * {} + {}) % {}", "{} * {} * {} % {}"),
    *("({} * 31 + {}) & 0xFFFFFF", "({} * 1103515245 + 12345) % 2**31", "({} * 31 + {}) % 1000000007"),
    *("{} * {} > {}", "{} * {} <= {} * {}", "{} + {} == {}", "{} + 1 < {}", "{} - 1 >= {}", "-{} != {}"),
    *("{} * {} // {}", "{} * ({} + 1) // 2", "({} + {} - 1) // {}", "({} * {}) >> 16", "({} - {}) % {}"),
    *(
        "{} + {} < {}",
        "{} <= {} + {}",
        "{} + {} - {}",
        "abs({} - {}) < {}",
        "min({} + {}, {})",
        "max({} - {}, 0)",
    ),
    *(
        "1 << ({} & 63) < {}",
        "{} <= 10 ** ({} & 31)",
        "{} & 1 << ({} & 63) != 0",
        "({} ^ {} << 13) & 0x7FFFFFFF",
    ),
    *("{} * ({} + 1) // 2 % {}", "({} * {} >> 20) & 255", "(1 << ({} & 31)) - 1"),
)
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_LITERALS = (0, 1, 1, 2, 2, 3, 7, 10, 31, 255, 1000, 46341, 65536, 1000000007, 2**31 - 1, -1, -2, -(2**31))
_LARGE_LITERALS = (2**31, 2**32 - 1, 2**32, 2654435761, 10**12, 2**61 - 1, 2**63 - 1, -(2**63))
_REALS = ("0.1", "0.5", "2.5", "1e-3", "1e9", "1e12", "math.pi", "16777217.0", "2147483648.0", "-0.7")


@dataclass(frozen=True)
class Program:
    name: str
    result: str
    body: tuple[str, ...]
    is_idiom: bool
    inputs: tuple[tuple, ...]


@dataclass(frozen=True)
class Module:
    family: str
    programs: tuple[Program, ...]

    def definition(self, program, prefix=""):
        declared = ", ".join(f"{name}: {kind}" for name, kind in FAMILIES[self.family].items())
        header = f"{prefix}def {program.name}({declared}) -> {program.result}:"
        return "\n".join([header, *("    " + line for line in program.body), ""])

    @property
    def results(self):
        return list(dict.fromkeys(RESULTS[self.family]))

    @property
    def source(self):
        """`main(which, ...)` gives a tuple with a place for each type of result."""
        lines = ["import math", "import vkasync as va", ""]
        lines += [self.definition(program, "@va.task\nasync ") for program in self.programs]
        parameters = FAMILIES[self.family]
        declared = ", ".join(f"{name}: {kind}" for name, kind in parameters.items())
        lines += ["@va.task", f"async def main(which: int, {declared}) -> tuple[{', '.join(self.results)}]:"]
        for index, program in enumerate(self.programs):
            call = f"await {program.name}({', '.join(parameters)})"
            places = "".join(f"{call if kind == program.result else 0}, " for kind in self.results)
            lines += [f"    if which == {index}:", f"        return {places}"]
        return "\n".join([*lines, "    raise IndexError", ""])


def integer(chooser, bits):
    limit = 1 << bits - 1
    edge = chooser.choice(
        [limit, limit, limit // 2, math.isqrt(limit), 1 << 16, 1 << 24, 1 << 31, 1 << 32, 1 << 53]
    )
    near = chooser.choice([-1, 1]) * edge + chooser.randint(-2, 2)
    anywhere = chooser.randint(-limit, limit) >> chooser.randrange(bits)
    value = chooser.choice([near, near, anywhere, chooser.randint(-3, 40), chooser.randint(-3, 3)])
    return min(max(value, -limit), limit - 1)


def real(chooser, whole, *, single):
    """Often one of the integers beside it, or its neighbour."""
    near = float(chooser.choice([*whole, 2**31, -(2**31), 2**63, -(2**63)]))
    value = chooser.choice([near, near, near + 0.5, math.nextafter(near, 0), chooser.uniform(-9, 9)])
    value = chooser.choice([math.inf, math.nan]) if chooser.random() < 0.03 else value
    return float(np.float32(value)) if single else value


class Writer:
    def __init__(self, chooser, family):
        self.random, self.family = chooser, family
        self.integers = [name for name, kind in FAMILIES[family].items() if kind in ("int", "va.i64")]
        self.reals = [name for name in FAMILIES[family] if name not in self.integers]

    def pick(self, *options):
        return self.random.choice(options)

    def literal(self):
        large = self.family != "int" and self.random.random() < 0.2
        return f"({self.pick(*(_LARGE_LITERALS if large else _LITERALS))})"

    def operand(self, depth):
        return self.literal() if self.random.random() < 0.3 else self.integer(depth)

    def integer(self, depth):
        if depth <= 0:
            return self.pick(*self.integers)
        forms = [self.arithmetic] * 5 + [self.shift, self.builtin, self.choice, self.conversion, self.integer]
        return self.pick(*forms)(depth - 1)

    def arithmetic(self, depth):
        left, right = self.random.sample([self.integer(depth), self.operand(depth)], 2)
        return f"({left} {self.pick(*'++--**&|^%%', '//', '//')} {right})"

    def count(self, bound):
        return self.pick(self.random.randrange(bound), f"({self.integer(0)} % {bound})")

    def shift(self, depth):
        value, most = self.integer(depth), 32 if self.family == "int" else 70
        return self.pick(
            f"({value} {self.pick('<<', '>>')} {self.count(most)})",
            f"({self.pick(1, 3, -1)} << ({self.integer(0)} % 70 - 1))",
            f"({value} ** {self.count(6)})",
            f"({self.pick(2, 3, 10, '(-2)')} ** ({self.integer(0)} % 66))",
            f"({self.pick('-', '~', '+')}{value})",
        )

    def builtin(self, depth):
        value, other, small = self.integer(depth), self.operand(depth), f"{self.integer(0)} % 70"
        return self.pick(
            *(f"abs({value})", f"min({value}, {other})", f"max({value}, {other})", f"int({value})"),
            *(f"divmod({value}, {other})[{self.pick(0, 1)}]", f"round({value}, {self.pick(-1, -3, -9)})"),
            *(f"pow({value}, {small}, {self.integer(0)})", f"{value}.bit_length()", f"math.isqrt({value})"),
            *(f"math.gcd({value}, {self.integer(0)})", f"math.lcm({value}, {self.integer(0)})"),
            *(f"math.factorial({small} // 3)", f"math.comb({small}, {self.count(40)})"),
            f"math.perm({self.integer(0)}, {self.count(4)})",
        )

    def choice(self, depth):
        return f"({self.integer(depth)} if {self.test(depth)} else {self.integer(0)})"

    def conversion(self, depth):
        wrapped = (
            f"va.{self.pick('i32', 'i16', 'u8', *['i64'] * (self.family != 'int'))}({self.integer(depth)})"
        )
        if not self.reals or self.random.random() < 0.4:
            return wrapped
        return f"{self.pick('int', 'round', 'math.floor', 'math.ceil')}({self.real(depth)})"

    def real(self, depth):
        """Only an f64 is computed with, and each step of that rounds as Python's does."""
        if depth <= 0 or self.family != "f64":
            return self.pick(*self.reals)
        one, other = (self.pick(*"abc") for _ in range(2))
        narrow = self.pick(
            *(one, "p", self.pick(*_REALS), f"({one} * {self.pick(*_REALS)})", f"({one} / ({other} | 1))"),
            *(f"({one} {self.pick(*'+-*')} {other})", f"math.sqrt(abs({one}))", f"float({one})", "(p * 0.5)"),
            f"({self.pick(*_REALS)} if {one} < {other} else 0.3)",
        )
        left, right = self.random.sample([self.real(depth - 1), self.pick(narrow, narrow, self.real(0))], 2)
        return f"({left} {self.pick(*'+-*')} {right})"

    def test(self, depth):
        other = self.operand(depth)
        if self.random.random() < 0.4:
            other = (
                self.pick(self.pick(*_REALS), *[self.real(depth)] * 2 * bool(self.reals))
                if self.reals
                else other
            )
        return f" {self.pick(*_COMPARISONS)} ".join(self.random.sample([self.integer(depth), other], 2))

    def statement(self, name):
        if self.family == "f64" and self.random.random() < 0.4:
            lines = [f"{name} = {self.pick(*_REALS)}", f"if {self.test(1)}:", f"    {name} *= {self.real(1)}"]
            self.reals.append(name)
            return lines
        first = self.pick(self.integer(2), self.integer(1), self.pick(0, 1, 7))
        update = f"{name} {self.pick(*'++-*^|%', '//')}= "
        more = self.pick(
            [],
            [f"if {self.test(1)}:", f"    {update}{self.operand(1)}"],
            [f"for i in range({self.count(5)}):", f"    {update}{self.integer(1)} {self.pick(*'+-*')} i"],
            [f"while 0 < {name} < {self.integer(0)}:", f"    {name} = {name} * {self.pick(2, 3, 1000)} + 1"],
        )
        self.integers.append(name)
        return [f"{name} = {first}", *more]


def _program(chooser, family, name, inputs_each):
    writer, result = Writer(chooser, family), chooser.choice(RESULTS[family])
    is_idiom = result != "va.f64" and chooser.random() < 0.25
    if is_idiom:
        names = writer.integers if result == "va.i64" else "abc"
        body = ["return " + chooser.choice(IDIOMS).format(*(chooser.choice(names) for _ in range(4)))]
    else:
        body = [line for index in range(chooser.randrange(3)) for line in writer.statement(f"v{index}")]
        value = (
            writer.real(2)
            if result == "va.f64"
            else chooser.choice([writer.integer(2)] * 3 + [writer.test(1)])
        )
        body.append(f"return {value}")
    inputs = []
    for _ in range(inputs_each):
        kinds = FAMILIES[family].values()
        whole = [integer(chooser, 32 if kind == "int" else 64) for kind in kinds if kind in ("int", "va.i64")]
        inputs.append(
            (*whole, *(real(chooser, whole, single=family == "int") for _ in range(len(kinds) - len(whole))))
        )
    return Program(name, result, tuple(body), is_idiom, tuple(inputs))


def generate(seed, programs=25, inputs_each=12):
    chooser, family = random.Random(seed), list(FAMILIES)[seed % len(FAMILIES)]
    return Module(
        family, tuple(_program(chooser, family, f"f{index}", inputs_each) for index in range(programs))
    )
