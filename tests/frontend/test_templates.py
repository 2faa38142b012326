"""Copying the IR of vkasync's own functions gives just what translating them again would."""

import math

import vkasync as va
from vkasync.executor.compile import link_for, portable_options
from vkasync.frontend import templates
from vkasync.frontend.syntax import functions
from vkasync.ir import nodes as ir
from vkasync.spirv_gen import Target, generate


@va.task
async def ratios(a: int, b: int, x: float) -> float:
    total = a // b + b // a + math.exp(x) + math.exp(-x)
    try:
        total += a // b
    except ZeroDivisionError:
        total += b // a
    return total + a // b


@va.task
async def tree(depth: int, x: va.Array[int]) -> int:
    if depth == 0:
        return x[0] % x[1]
    a, b = await va.join(tree(depth - 1, x), tree(depth - 1, x))
    return a % b


@va.task
async def wide(x: va.Array[int]) -> int:
    return await va.sum(tree(i, x) for i in range(3))


def compiled():
    for call in (ratios(1, 2, 3), tree(1, None), wide(None)):  # each finds the scheduler of the one before
        linked = link_for(call, portable_options(4))
        spans = [each.span for each in ir.walk(linked.kernel.body) if isinstance(each, ir.Instr)]
        yield generate(linked.kernel, Target()).spirv, spans, [fault.span for fault in linked.faults]


def test_copies_equal_translations(monkeypatch):
    copies, copy_into = [], templates._Template.copy_into
    monkeypatch.setattr(
        templates._Template, "copy_into", lambda *args: copies.append(args[1].in_task) or copy_into(*args)
    )
    with_templates = list(compiled())
    assert set(copies) == {True, False}
    monkeypatch.setattr(functions, "inline_once", lambda cx, function, arguments, translate: translate())
    assert [mine == plain for mine, plain in zip(with_templates, compiled(), strict=True)] == [True] * 3
