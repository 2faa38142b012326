"""Random statements, functions and whole programs."""

import random
import re
from dataclasses import dataclass

from tests.random_programs.expressions import INTEGERS, SMALL, Expressions, Function, Names, number

PRELUDE = """\
import math
import operator
from typing import NamedTuple

class Pair(NamedTuple):
    narrow: int
    wide: va.u64

    def mixed(self):
        return `u64`(self.wide * 3 + va.u32(self.narrow))

def digest(values):
    total = va.u64(1)
    for value in values:
        total = `u64`(total * 1000003 + va.u64(value))
    return total

@va.task
async def bump(counts: va.Array[int], where: int, by: int) -> None:
    va.atomic_add(counts, where % len(counts), by)
"""
ERRORS = ("KeyError", "RuntimeError", "ValueError")


def indented(lines):
    return ["    " + line for line in lines]


class Statements(Expressions):
    def function(self, is_task):
        parameters = {self.fresh("p"): self.kind() for _ in range(self.pick(1, 2, 3))}
        writes = self.chance(0.3)
        made = Function(self.fresh("f"), tuple(parameters.values()), self.kind(), is_task, writes)
        self.result, self.statements_left = made.result, self.pick(3, 6, 10) if is_task else 3
        names = Names(dict(parameters), dict(parameters), {"data": "i32"}, ("data",) * writes, is_task)
        body = ["`step()`"]
        for kind in ("i32", self.kind()):
            name = self.fresh("v")
            if self.chance(0.5):
                body.append(f"{name} = {self.value(names, kind, 1)}")
            else:
                body.append(f"{name}: va.{kind} = {number(self.random, kind)}")
            names.readable[name] = names.assignable[name] = kind
        if self.chance(0.5):
            name, element = self.fresh("a"), self.pick("i32", "i32", "i32", *INTEGERS, *SMALL)
            body.append(f"{name} = va.local(va.{element}, {self.pick(4, 5, 7)})")
            names.arrays[name], names.writable = element, (*names.writable, name)
        while self.statements_left > 0:
            body += self.statement(names, 3 if is_task else 2, in_loop=False)
        kept = [*names.assignable, *(f"{name}[{i}]" for name in names.writable for i in (0, 1, 2, -1))]
        body += [f"mixed = digest(({', '.join(kept)},))", f"return va.{made.result}(mixed ^ mixed >> 32)"]
        declared = ", ".join(f"{name}: va.{kind}" for name, kind in parameters.items())
        header = f"def {made.name}({declared}, data: va.Array[int]) -> va.{made.result}:"
        return made, [*(["@va.task", f"async {header}"] if is_task else [header]), *indented(body), ""]

    def block(self, names, depth, in_loop):
        lines = [line for _ in range(self.pick(1, 1, 2)) for line in self.statement(names, depth, in_loop)]
        return indented(lines)

    def statement(self, names, depth, in_loop):
        self.statements_left -= 1
        forms = [self.assignment, self.assignment, self.store, self.suspension, self.jump]
        if depth > 0 and self.statements_left > 0:
            forms += [self.branch, self.for_loop] * 2
            forms += [self.while_loop, self.match, self.cleanup, self.long_loop]
        return self.pick(*forms)(names, depth - 1, in_loop) or self.assignment(names, depth, in_loop)

    def assignment(self, names, depth, in_loop):
        (name, kind), (other, other_kind) = self.random.sample(list(names.assignable.items()), 2)
        return self.pick(
            lambda: [f"{name} = {self.operand(names, kind, 2)}"],
            lambda: [
                f"{name} {self.pick(*'+-*^')}= {self.operand(names, kind, 2)}`; {name} = {kind}({name})`"
            ],
            lambda: [f"{name}, {other} = {self.value(names, kind, 1)}, va.{other_kind}({name})"],
        )()

    def store(self, names, depth, in_loop):
        if not names.writable:
            return None
        array = self.pick(*names.writable)
        kind = names.arrays[array] if names.arrays[array] in INTEGERS else "i32"
        value = f"va.{names.arrays[array]}({self.value(names, kind, 2)})"
        return [f"{array}[{self.index(names, 1)}] {self.pick('=', '+=', '^=')} {value}"]

    def suspension(self, names, depth, in_loop):
        if not names.may_await:
            return None
        counts = self.named({name: names.arrays[name] for name in names.writable}, "i32")
        if counts is None or self.chance(0.3):
            return ["await va.yield_now()"]
        # The items must not read what other items write.
        arrays = {name: kind for name, kind in names.arrays.items() if name != counts}
        where, by = self.fresh("i"), self.named(names.readable, "i32")
        source = self.pick(f"range({self.below(names.without_effects(), 9, 0)})", *arrays)
        return [f"await va.each(bump({counts}, int({where}), {by}) for {where} in {source} if {where} != 2)"]

    def jump(self, names, depth, in_loop):
        if in_loop is None:  # in a `finally`
            return None
        if self.chance(0.15):
            rarely = f"{self.below(names, 5, 1)} == 1"
            return self.pick([f"assert not {rarely}"], [f"if {rarely}:", f"    raise {self.pick(*ERRORS)}"])
        leave = f"return {self.operand(names, self.result, 2)}"
        jump = self.pick("break", "break", "continue", "continue", leave) if in_loop else leave
        before = self.assignment(names, depth, in_loop) if self.chance(0.3) else []
        return [f"if {self.test(names, 1)}:", *indented([*before, jump])]

    def branch(self, names, depth, in_loop):
        lines = []
        for index in range(self.pick(1, 1, 1, 2, 5)):
            lines += [
                f"{'elif' if index else 'if'} {self.test(names, 1)}:",
                *self.block(names, depth, in_loop),
            ]
        return lines + self.otherwise(names, depth, in_loop)

    def otherwise(self, names, depth, in_loop):
        return ["else:", *self.block(names, depth, in_loop)] if self.chance(0.35) else []

    def match(self, names, depth, in_loop):
        cases = []
        for pattern in self.random.sample(
            ["0, _", "(1 | 2, 0)", "_, 1", "3, 0", "-1, _"], self.pick(1, 2, 3)
        ):
            guard = f" if {self.test(names, 1)}" if self.chance(0.3) else ""
            cases += [f"case {pattern}{guard}:", *self.block(names, depth, in_loop)]
        if self.chance(0.5):
            name = self.fresh("m")
            cases += [
                f"case {name}, {self.pick(0, '_')}:",
                *self.block(names.with_name(name, "i32"), depth, in_loop),
            ]
        return [f"match {self.below(names, 4, 2)}, {self.below(names, 2, 0)}:", *indented(cases)]

    def loop_body(self, names, depth, in_loop):
        inside = None if in_loop is None else True
        ending = self.pick([], [], [], [], ["break"]) if inside else []
        return ["    `step()`", *self.block(names, depth, inside), *indented(ending)]

    def for_loop(self, names, depth, in_loop):
        if self.chance(0.2):  # its target is a literal, so it needs a type before it can stand anywhere
            counter, name = self.fresh("s"), self.fresh("i")
            bounds = self.pick("2", "0", "3, 0, -2")
            lines = [f"for {counter} in va.static_range({bounds}):", f"    {name} = va.i32({counter})"]
            inner = names.with_name(name, "i32")
        else:
            target, source, inner = self.iterable(names)
            lines = [f"for {target} in {source}:"]
        return lines + self.loop_body(inner, depth, in_loop) + self.otherwise(names, depth, in_loop)

    def while_loop(self, names, depth, in_loop):
        counter, test = self.fresh("w"), self.test(names, 1)
        body = self.loop_body(names.with_name(counter, "i32"), depth, in_loop)
        if self.chance(0.3):
            head = ["while True:", f"    {counter} += 1", f"    if {counter} > 3 or {test}:", "        break"]
            return [f"{counter} = va.i32(0)", *head, *body]
        head = f"while ({counter} := {counter} + 1) < 4 {self.pick('and', f'or {counter} < 6 and')} {test}:"
        return [f"{counter}: int = 0", head, *body, *self.otherwise(names, depth, in_loop)]

    def long_loop(self, names, depth, in_loop):
        (name, kind), counter = self.pick(*names.assignable.items()), self.fresh("i")
        rounds = self.pick(700, f"{self.below(names, 900, 0)} + 300")
        body = ["`step(0.1)`", f"{name} = va.{kind}({name} * 31 + va.{kind}({counter}))"]
        skip = [f"if {name} & 7 == 3:", "    continue", f"{name} ^= 5"] if self.chance(0.4) else []
        return [f"for {counter} in range({rounds}):", *indented(body + skip)]

    def cleanup(self, names, depth, in_loop):
        return ["try:", *self.block(names, depth, in_loop), "finally:", *self.block(names, 0, None)]


@dataclass(frozen=True)
class Program:
    text: str
    inputs: list[tuple]  # for `main`, the array last

    @property
    def device_source(self):
        return "import vkasync as va\n" + re.sub("`[^`]*`", "", self.text)

    @property
    def python_source(self):
        return self.text.replace("`", "")


def generate(seed, tasks=5, inputs_each=5):
    chooser = random.Random(seed)
    writer = Statements(chooser, [])
    functions, lines = [], [PRELUDE]
    for index in range(2 + tasks):
        # Plain functions are inlined, so each function sees only a few, or programs would be huge.
        writer.functions = chooser.sample(functions, min(len(functions), 3 if index > 1 else 0))
        function, text = writer.function(is_task=index > 1)
        functions.append(function)
        lines += text
    lines += [
        "@va.task",
        "async def main(which: int, x: va.u64, y: va.u64, z: va.u64, data: va.Array[int]) -> va.u64:",
    ]
    inputs = []
    for which, function in enumerate(functions):
        arguments = ", ".join(f"va.{kind}({n})" for kind, n in zip(function.parameters, "xyz", strict=False))
        call = f"{'await ' * function.is_task}{function.name}({arguments}, data)"
        lines += indented([f"if which == {which}:", f"    return va.u64({call})"])
        for _ in range(inputs_each):
            values = [number(chooser, kind) % 2**64 for kind in (*function.parameters, "i32", "i32")[:3]]
            inputs.append((which, *values, [number(chooser, "i32") for _ in range(chooser.randint(4, 6))]))
    return Program("\n".join([*lines, "    return 0", ""]), inputs)
