"""Runs a program in CPython, as real coroutines. It shares no code with the compiler."""

import functools
import types
from dataclasses import dataclass

MOST_STEPS = 1500
PROGRAM_ERRORS = (ArithmeticError, LookupError, ValueError, RuntimeError, AssertionError)


class TooLong(Exception):
    pass


@dataclass(frozen=True)
class Outcome:
    value: int | None = None
    data: list[int] | None = None
    errors: tuple[type, ...] = ()  # any one of these is right


class Overflow(OverflowError):
    """A signed result does not fit. Where it is only a part of an expression, a device may give the value."""


def wrapper(bits, signed):
    offset = signed << bits - 1
    return lambda value: (int(value) + offset) % (1 << bits) - offset


WRAPPERS = {f"{sign}{bits}": wrapper(bits, sign == "i") for sign in "iu" for bits in (8, 16, 32, 64)}


def checker(name):
    """What a device does with a result of that type."""

    def check(value):
        if name[0] == "i" and WRAPPERS[name](value) != value:
            raise Overflow
        return WRAPPERS[name](value)

    return check


CHECKERS = {name: checker(name) for name in WRAPPERS}
_STORES = {WRAPPERS[name]: check for name, check in CHECKERS.items()}


class Array:
    def __init__(self, wrap, cells):
        self.wrap, self.cells = wrap, cells

    @classmethod
    def of(cls, wrap, values):
        return cls(wrap, [[value] for value in values])

    def __class_getitem__(cls, element):
        return cls

    def __len__(self):
        return len(self.cells)

    def __getitem__(self, key):
        return Array(self.wrap, self.cells[key]) if isinstance(key, slice) else self.cells[key][0]

    def __setitem__(self, key, value):
        self.cells[key][0] = _STORES[self.wrap](value)


@types.coroutine
def yield_now():
    yield


async def run_all(calls):
    results = []
    try:
        for call in calls:
            results.append(await call)
    except PROGRAM_ERRORS as error:
        error.racing = True  # on a device, another of the calls may fail first
        raise
    return tuple(results)


async def reduce(op, calls, initial):
    return functools.reduce(op, await run_all(calls), initial)


async def wrapped(wrap, call):
    return wrap(await call)


def atomic_add(array, index, value):
    array[index] += value


class Call:
    """Makes its coroutine only when awaited, so that none is left unstarted when an argument raises."""

    def __init__(self, function, /, *args, **keywords):
        self.start = functools.partial(function, *args, **keywords)

    def __await__(self):
        return self.start().__await__()


def lazily(function):
    return functools.partial(Call, function)


LANGUAGE = types.SimpleNamespace(
    task=lazily,
    join=lambda *calls: Call(run_all, calls),
    each=lazily(run_all),
    sum=lambda calls: Call(reduce, int.__add__, calls, 0),
    reduce=lazily(reduce),
    yield_now=yield_now,
    static_range=range,
    local=lambda wrap, size: Array.of(wrap, [0] * size),
    atomic_add=atomic_add,
    Array=Array,
    f64=float,
    **WRAPPERS,
)


class Oracle:
    def __init__(self, source):
        self.names = {"va": LANGUAGE, "step": self.step, "wrapped": lazily(wrapped), **CHECKERS}
        exec(compile(source, "<oracle>", "exec"), self.names)

    def step(self, cost=1):
        self.steps += cost
        if self.steps > MOST_STEPS:
            raise TooLong

    def run(self, *arguments):
        """What `main` does, or None if it takes too long or overflows. `arithmetic` is about the second."""
        self.steps, data = 0, Array.of(WRAPPERS["i32"], arguments[-1])
        coroutine = self.names["main"](*arguments[:-1], data).start()
        try:
            while True:
                coroutine.send(None)
        except StopIteration as stop:
            return Outcome(stop.value, list(data))
        except (TooLong, Overflow):
            return None
        except PROGRAM_ERRORS as error:
            while error.__context__:  # a task that fails runs no `finally`, so none can replace its exception
                error = error.__context__
            if isinstance(error, TooLong | Overflow):
                return None
            return Outcome(errors=PROGRAM_ERRORS if hasattr(error, "racing") else (type(error),))
