"""Random subgroup tasks, and what they compute when CPython runs each lane as a generator.

Names that start with `u` are the same in all lanes; `v` and `w` may vary. `w` is also given uniform values, and
then used as one.
"""

import random
import re

import numpy as np

_COLLECTIVES = {
    "sum": lambda values: np.full_like(values, values.sum()),
    "max": lambda values: np.full_like(values, values.max()),
    "inclusive_sum": np.cumsum,
    "sync": lambda values: values,
}
_BODY = """\
u0, u1, v0, v1, w = seed, 3, LANE, 1, 0
own, tile = LOCAL, SCRATCH
{}
out[LANE] = v0 + 3 * v1 + 5 * w + own[0] + 7 * own[2]
<sync()>
return (u0 + u1 + tile[1] + <sum(tile[LANE])>) % 9973"""


def _indented(lines):
    return ["    " + line for line in lines]


class _Writer(random.Random):
    def uniform(self):
        return f"({self.choice(['u0', 'u1'])} * {self.randint(1, 9)} + {self.choice(['u0', 'u1', '5'])}) % 97"

    def varying(self):
        first, second = self.choices(["v0", "v1", "w", "LANE", "own[v0 % 3]", "tile[LANE]", "u0"], k=2)
        return f"({first} * {self.randint(1, 9)} + {second} + LANE) % 89"

    def block(self, depth, together, jumps):
        """`jumps` says whether `break` and `continue` may stand here."""
        return [line for _ in range(self.randint(1, 3)) for line in self.statement(depth, together, jumps)]

    def parting(self, depth):
        """The end of a loop's body, in which some lanes skip a long loop of the others, just after a collective."""
        lines = [f"w = <sum({self.varying()})> % 73"]
        if depth:
            then, otherwise = self.parting(depth - 1), self.parting(self.randrange(depth))
            return [*lines, f"if {self.uniform()} % 3:", *_indented(then), "else:", *_indented(otherwise)]
        lines += [f"if {self.varying()} % 3 == 0:", "    continue", f"for _ in range({self.varying()}):"]
        return [*lines, *_indented(self.block(0, False, False)), f"v0 = {self.varying()}"]

    def statement(self, depth, together, jumps):
        u, v = self.choice(["u0", "u1"]), self.choice(["v0", "v1", "w"])
        kind = self.choice(["simple", "simple", "if", "for", "for"] if depth else ["simple"])
        alike = together and self.random() < 0.6
        value = self.uniform() if alike else self.varying()
        if kind == "for":
            header = f"for _ in range({value} % {self.choice([3, 3, 9])}):"
            return [header, *_indented(self.block(depth - 1, alike, jumps=True))]
        if kind == "if":
            jumps &= alike or not together  # leaving a loop apart would part all of it
            then, otherwise = (self.block(depth - 1, alike, jumps) for _ in range(2))
            then += [self.choice(["break", "continue"])] * (jumps and self.random() < 0.5)
            return [f"if {value} % 2:", *_indented(then), "else:", *_indented(otherwise)]
        options = [[f"{v} = {value}"], [f"own[{v} % 3] = {value}"], [f"tile[LANE] = {value}"]]
        if together:
            options += [
                [f"{u} = {self.uniform()}"],
                [f"{u} = <{self.choice(['sum', 'max'])}({self.varying()})> % 83"],
                [f"{v} = <inclusive_sum({self.varying()})> % 79"],
                [f"w = <sum({v})> % 73", f"{u} = AWAIT(w)"],
                [f"{u} = AWAIT({self.uniform()})"],
                ["<sync()>", f"{v} = tile[(LANE + 1) % SIZE]", "<sync()>"],
            ]
        return self.choice(options)


class _CatchingWriter(_Writer):
    """It also raises in all lanes or some, catches and cancels. `OWN` is the lane's index in the task, and 0 here."""

    def __init__(self, seed):
        super().__init__(seed)
        # Where a timeout may interrupt clean-up code, all lanes must enter that together.
        self.times_out = seed % 2 == 0

    def raising(self):
        cls, u = self.choice(["KeyError", "ValueError"]), self.choice(["u0", "u1"])
        return self.choice(
            [
                [
                    f"if {self.uniform()} % 4 == 0:",
                    f"    raise {cls}({self.uniform()} + {self.choice(['0', 'OWN'])})",
                ],
                [f"{u} = RISKY({self.uniform()})"],
                [f"{u} = 50 // ({self.uniform()} % 4)"],
                ["<sync()>", "SOME_DIVIDE_BY_ZERO", "<sync()>"],
            ]
        )

    def cancelling(self, group, before):
        """A group whose task fails while all lanes, or only some, are in a loop that would never end."""

        def perhaps_cleaning(lines):
            cleans = ["try:", *_indented(lines), "finally:", *_indented(self.block(1, False, False))]
            return self.choice([lines, cleans])

        def spin():
            loop = [
                f"{self.choice(['v0', 'w'])} = {self.varying()}",
                "SPIN:",
                f"    v1 = u0 + LANE % {self.randint(2, 5)}",
            ]
            return loop if self.times_out else perhaps_cleaning(loop)

        lines = spin()
        if self.random() < 0.7:
            others = self.choice([spin(), [f"v0 = {self.varying()}"], ["pass"]])
            lines = [f"if LANE == 1 or {self.varying()} % 2:", *_indented(lines), "else:", *_indented(others)]
        lines = perhaps_cleaning([*lines, "STOPPED", f"u1 = {self.uniform()}"])
        return [f"IN_GROUP{group}:", *_indented([*before, f"DOOM{group}.spawn(risky(0))", *lines])]

    def statement(self, depth, together, jumps):
        if together and self.random() < 0.2:
            return self.raising()
        if not (together and depth and self.random() < 0.5):
            return super().statement(depth, together, jumps)

        def clause(*header, jumps=jumps):
            return [*header, *_indented(self.block(depth - 1, True, jumps))]

        if self.times_out and self.random() < 0.25:
            return clause("IN_TIME:")
        if self.random() < 0.3:
            return self.cancelling(f"group{depth}", self.block(depth - 1, True, False))
        clauses = [
            clause("except KeyError as e:", "    u1 = e.args[0]"),
            clause("except (ValueError, ZeroDivisionError):"),
            clause("finally:", jumps=False),
        ]
        kept = [each for each in clauses if self.random() < 0.7] or clauses[:1]
        return [*clause("try:"), *_indented(self.raising()), *(line for each in kept for line in each)]


def risky(n):
    if n % 4 == 0:
        raise KeyError(n + 1)
    return n


def _spelled(body, collective, **words):
    body = re.sub(r"<(\w+)\((.*)\)>", collective, body)
    return re.sub("|".join(words), lambda match: words[match[0]], body)


class Program:
    def __init__(self, seed, *, catches=False):
        writer, self._cleans_up = (_CatchingWriter if catches else _Writer)(seed), seed % 4 == 3
        if catches:
            lines = ["try:", *_indented(writer.block(2, True, False)), "except Exception:", "    u0 += 1"]
        else:
            lines = [*writer.block(3, True, False), *writer.block(3, True, False)]
        lines += ["for _ in range(2):", *_indented(writer.parting(seed % 3))]
        self._body = _BODY.format("\n".join(lines))

    def task(self, name):
        """Its source, which needs `va`, a task `pause` that adds 1, and `risky` as a task."""
        body = _spelled(
            self._body,
            r"va.subgroup.\1(\2)",
            LANE="va.subgroup.lane",
            SIZE="va.subgroup.size",
            LOCAL="va.local(int, 3)",
            SCRATCH="va.subgroup.scratch(int, va.subgroup.size)",
            AWAIT="await pause",
            RISKY="await risky",
            OWN="va.subgroup.lane",
            SOME_DIVIDE_BY_ZERO="1 // (v0 % 7)",
            IN_TIME="async with va.timeout(1000)",
            IN_GROUP="async with va.TaskGroup() as ",
            DOOM="",
            SPIN="while seed > 0",
            STOPPED="pass",
        )
        if self._cleans_up:  # so that every check can jump, and every loop looks for cancellation
            body = "\n".join(["try:", *_indented(body.splitlines()), "finally:", "    pass"])
        header = ['@va.task(scope="subgroup")', f"async def {name}(seed: int, out: va.Array[int]) -> int:"]
        return "\n".join(header + _indented(body.splitlines())) + "\n"

    def expected(self, seed, width):
        body = _spelled(
            self._body,
            r"int((yield '\1', \2))",
            LOCAL="[0] * 3",
            SCRATCH="shared",
            AWAIT="1 + ",
            OWN="0",
            SOME_DIVIDE_BY_ZERO="1 // (1 - int((yield 'max', v0 % 7 == 0)))",
            IN_TIME="if True",
            IN_GROUP="if True:  # ",
            DOOM="# ",
            SPIN="if True",
            STOPPED="raise KeyError(1)",
        )
        names = {"RISKY": risky, "SIZE": width, "seed": seed, "shared": [0] * width, "out": [0] * width}
        exec("\n".join(["def run(LANE):", *_indented(body.splitlines())]), names)
        lanes, answers = [names["run"](lane) for lane in range(width)], [None] * width
        while True:
            calls = []
            for lane, answer in zip(lanes, answers, strict=True):
                try:
                    calls.append(lane.send(answer))
                except StopIteration as stop:
                    result = stop.value
            if not calls:
                return result, names["out"]
            answers = _COLLECTIVES[calls[0][0]](np.array([sum(call[1:]) for call in calls]))
