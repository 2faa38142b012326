"""Random expressions of a given type."""

from dataclasses import dataclass, field

INTEGERS = ("i32", "u32", "i64", "u64")
#: The types that widen to each without changing their value.
NARROWER = {"i32": (), "u32": (), "i64": ("i32", "u32"), "u64": ("u32",)}
SMALL = ("i8", "u8", "i16", "u16")


def limits(kind):
    bits = int(kind[1:])
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if kind[0] == "i" else (0, (1 << bits) - 1)


def number(random, kind):
    low, high = limits(kind)
    edges = [n for n in (low, low + 1, high, high - 1, -1, 0, 1, 1 << 31, 1 << 32) if low <= n <= high]
    small = random.randint(max(low, -9), 9)
    return random.choice([small, small, random.choice(edges), random.randint(low, high)])


@dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[str, ...]  # after these comes an array of i32
    result: str
    is_task: bool
    writes: bool  # to that array, so it cannot run beside others


@dataclass
class Names:
    """What an expression may use."""

    readable: dict[str, str] = field(default_factory=dict)  # their types
    assignable: dict[str, str] = field(default_factory=dict)
    arrays: dict[str, str] = field(default_factory=dict)  # their element types; none has under four items
    writable: tuple[str, ...] = ()
    may_await: bool = False

    def with_name(self, name, kind):
        return Names(
            self.readable | {name: kind}, self.assignable, self.arrays, self.writable, self.may_await
        )

    def without_effects(self):
        return Names(self.readable, {}, self.arrays)


class Expressions:
    def __init__(self, random, functions):
        self.random, self.functions, self.count = random, functions, 0

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}_{self.count}"

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def kind(self):
        return self.pick("i32", *INTEGERS)

    def named(self, names, kind):
        found = [name for name, its_kind in names.items() if its_kind == kind]
        return self.pick(*found) if found else None

    def operand(self, names, kind, depth):
        """Something that takes the type `kind` when it meets a value of that type."""
        if self.chance(0.3):
            one, other = (f"({number(self.random, kind)})" for _ in range(2))
            return f"({one} if {self.test(names, 0)} else {other})" if self.chance(0.15) else one
        narrower = NARROWER[kind] and self.chance(0.2)
        return self.value(names, self.pick(*NARROWER[kind]) if narrower else kind, depth)

    def value(self, names, kind, depth):
        if depth <= 0 or self.chance(0.1):
            other = self.pick(*names.readable)
            return self.named(names.readable, kind) or f"va.{kind}({other})"
        forms = [self.arithmetic] * 4 + [self.call] * 3 + [self.concurrent, self.element] * 2
        forms += [self.division, self.shift, self.builtin, self.choice, self.cast, self.walrus, self.record]
        return self.pick(*forms)(names, kind, depth - 1) or self.arithmetic(names, kind, depth - 1)

    def pair(self, names, kind, depth):
        return self.random.sample([self.value(names, kind, depth), self.operand(names, kind, depth)], 2)

    def arithmetic(self, names, kind, depth):
        if self.chance(0.15):
            return f"va.{kind}({self.pick('-', '~', '+')}{self.value(names, kind, depth)})"
        left, right = self.pair(names, kind, depth)
        return f"va.{kind}({left} {self.pick(*'++--**&|^^')} {right})"

    def division(self, names, kind, depth):
        left, right = self.pair(names, kind, depth)
        if self.chance(0.85):
            right = f"va.{kind}({right} or 3)"
        if self.chance(0.2):
            return f"`{kind}`(divmod({left}, {right})[{self.pick(0, 1, -1)}])"
        return f"`{kind}`({left} {self.pick('//', '%')} {right})"

    def shift(self, names, kind, depth):
        value = self.value(names, kind, depth)
        if self.chance(0.2):
            return f"va.{kind}({value} ** {self.pick(0, 1, 2, 3, 5, self.below(names, 6, depth))})"
        count = self.pick(self.random.randrange(70), self.below(names, 70, depth))
        return f"va.{kind}({value} {self.pick('<<', '>>')} ({count}{' - 9' * self.chance(0.04)}))"

    def below(self, names, bound, depth):
        return f"({self.value(names, 'i32', depth)} % {bound})"

    def builtin(self, names, kind, depth):
        left, right = self.pair(names, kind, depth)
        value = self.value(names, kind, depth)
        return self.pick(
            f"{self.pick('min', 'max')}({left}, {right})",
            f"`{kind}`(abs({value}))",
            f"va.{kind}({value}.{self.pick('bit_count', 'bit_length')}())",
            f"`{kind}`(round({value}, {self.pick(-1, -2, 1)}))",
        )

    def choice(self, names, kind, depth):
        # The casts are for when the test is constant: the side that cannot run then gives no type.
        left, right = self.pair(names, kind, depth)
        if self.chance(0.6):
            return f"va.{kind}({left} if {self.test(names, depth)} else {right})"
        rest = [self.value(names, kind, 0) for _ in range(self.pick(1, 1, 5))]
        return f"va.{kind}(" + self.pick(" and ", " or ").join([left, *rest]) + ")"

    def cast(self, names, kind, depth):
        value = self.value(names, self.kind(), depth)
        rounded = f"{self.pick('int', 'round', 'math.floor', 'math.ceil')}({self.real(names, depth)})"
        inner = self.pick(value, f"va.{self.pick(*SMALL)}({value})", self.comparison(names, depth), rounded)
        return f"va.{kind}({inner})"

    def real(self, names, depth):
        """A float that needs so few bits that no operation on it rounds."""
        one, other = (f"({self.below(names, 200, depth - 1)} - 100)" for _ in range(2))
        return self.pick(
            f"({one} / 4 {self.pick(*'+-*')} {other} * 0.5)",
            f"(va.f64({one}) * 0.25 - {other})",
            f"{self.pick('min', 'max')}(abs({one} * 1.5), -float({other}))",
        )

    def walrus(self, names, kind, depth):
        name = self.named(names.assignable, kind)
        return name and f"({name} := {self.value(names, kind, depth)})"

    def index(self, names, depth):
        spread = 30 if self.chance(0.03) else 8
        return self.pick(self.random.randrange(-4, 4), f"{self.below(names, spread, depth)} - 4")

    def view(self, names, array):
        lower, upper = (self.pick("", self.random.randint(-5, 9), self.index(names, 0)) for _ in range(2))
        return self.pick(array, f"{array}[{lower}:{upper}]")

    def element(self, names, kind, depth):
        array = self.pick(*names.arrays)
        if self.chance(0.2):
            return f"va.{kind}(len({self.view(names, array)}))"
        item = f"{array}[{self.index(names, depth)}]"
        return item if names.arrays[array] == kind else f"va.{kind}({item})"

    def record(self, names, kind, depth):
        if self.chance(0.5):
            items = [self.value(names, kind, depth), *(self.operand(names, kind, 0) for _ in range(2))]
            return f"({', '.join(items)})[{self.below(names, 6, 0)} - 3]"
        made = f"Pair({self.value(names, 'i32', depth)}, wide={self.operand(names, 'u64', depth)})"
        return f"va.{kind}({made}.{self.pick('narrow', 'wide', 'mixed()', '_replace(narrow=-7).mixed()')})"

    def comparison(self, names, depth):
        kind = self.kind()
        text = self.value(names, kind, depth)
        for _ in range(self.pick(1, 1, 1, 2, 3)):
            text += f" {self.pick('<', '<=', '>', '>=', '==', '!=')} {self.value(names, kind, depth - 1)}"
        return f"({text})"

    def test(self, names, depth):
        form = self.random.randrange(8 if depth > 0 else 3)
        if form == 0:
            return f"({self.value(names, self.kind(), depth)} & {self.pick(1, 2, 3)})"
        if form == 3:
            return f"(not {self.test(names, depth - 1)})"
        if form in (4, 5):
            tests = [self.test(names, depth - 1) for _ in range(self.pick(2, 2, 3))]
            return "(" + self.pick(" and ", " or ").join(tests) + ")"
        if form == 6:
            return f"({self.below(names, 5, depth - 1)} {self.pick('in', 'not in')} (0, 3))"
        if form == 7:
            left, right = (f"({self.below(names, 2, 0)}, {self.real(names, 0)})" for _ in range(2))
            return f"({left} {self.pick('<', '>=', '!=')} {right})"
        return self.comparison(names, depth)

    def call_of(self, function, names, depth):
        arguments = [self.operand(names, kind, depth - 1) for kind in function.parameters]
        usable = names.writable if function.writes else names.arrays
        array = self.pick(*(name for name in usable if names.arrays[name] == "i32"))
        return f"{function.name}({', '.join(arguments)}, {self.pick('', 'data=')}{array})"

    def call(self, names, kind, depth):
        can_write = any(names.arrays[name] == "i32" for name in names.writable)
        usable = [f for f in self.functions if f.is_task <= names.may_await and f.writes <= can_write]
        if not usable:
            return None
        function = self.pick(*usable)
        text = f"({'await ' * function.is_task}{self.call_of(function, names, depth)})"
        return text if function.result == kind else f"va.{kind}{text}"

    def iterable(self, names):
        """A target, what it goes over, and the names with the target's."""
        one, other = self.fresh("i"), self.fresh("j")
        source, kind = self.sequence(names)
        second, second_kind = self.sequence(names)
        names = names.with_name(one, kind)
        if self.chance(0.7):
            return one, self.pick(source, source, f"reversed({source})"), names
        if self.chance(0.5) and kind not in ("i64", "u64"):
            return (
                f"{other}, {one}",
                f"enumerate({source}{self.pick('', ', -2')})",
                names.with_name(other, "i32"),
            )
        return f"{one}, {other}", f"zip({source}, {second})", names.with_name(other, second_kind)

    def sequence(self, names):
        names = names.without_effects()  # Python allows no `:=` in what a generator goes over
        if self.chance(0.3):
            array = self.pick(*names.arrays)
            return self.view(names, array), names.arrays[array] if names.arrays[array] in INTEGERS else "i32"
        kind, step = self.kind(), self.pick(1, 1, 2, 3, -1, -2)
        start, stop = (f"va.{kind}({self.below(names, 7, 1)})" for _ in range(2))
        if self.chance(0.2):
            edge = limits(kind)[1] - 6 if self.chance(0.5) else limits(kind)[0]
            start, stop = f"{start} + ({edge})", f"{stop} + ({edge})"
        elif kind == "i32" and self.chance(0.6):
            step = f"{self.below(names, 5, 0)} - 2{' or 1' * self.chance(0.9)}"
            return self.pick(f"range({stop})", "range(3)", f"range({start}, {stop} - 3, {step})"), kind
        return f"range({start}, {stop}, {step})", kind

    def generator(self, function, names):
        names, clauses = names.without_effects(), ""
        for _ in range(self.pick(1, 1, 2)):
            target, source, names = self.iterable(names)
            clauses += f" for {target} in {source}"
            clauses += "".join(f" if {self.test(names, 1)}" for _ in range(self.pick(0, 0, 1, 2)))
        return f"({self.call_of(function, names, 1)}{clauses})"

    def concurrent(self, names, kind, depth):
        usable = [f for f in self.functions if f.is_task and not f.writes]
        if not (usable and names.may_await):
            return None
        function = self.pick(*usable)
        form = self.random.randrange(4)
        if form == 0:
            total = f"`{function.result}`(await va.sum({self.generator(function, names)}))"
        elif form == 1:
            op = self.pick("min", "max", "operator.xor", "lambda a, b: a | b")
            initial = self.operand(names.without_effects(), function.result, 0)
            total = f"await va.reduce({op}, {self.generator(function, names)}, {initial})"
        else:
            calls = [self.call_of(self.pick(*usable), names, depth) for _ in range(self.pick(1, 2, 3))]
            if self.chance(0.2):
                calls.append(f"va.sum({self.generator(function, names)})")
                calls[-1] = f"`wrapped({function.result}, `{calls[-1]}`)`"
            total = f"digest(await va.join({', '.join(calls)}))"
        return f"va.{kind}({total})"
