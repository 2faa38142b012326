"""Judges a device by plain CPython, with its unbounded integers and 64-bit floats.

A device must give Python's value or Python's exception. It may raise `OverflowError` instead only if some integer
on the way left the range of an i32, and for an idiom only if the result itself does not fit.
"""

import ast
import math
import types
from collections import Counter

from tests.random_programs.comparison import Disagreement
from tests.random_programs.oracle import WRAPPERS

ERRORS = (ArithmeticError, ValueError)


class _Watching(ast.NodeTransformer):
    """Passes each computed value through `seen`, which changes nothing."""

    def _seen(self, node):
        return ast.Call(ast.Name("seen", ast.Load()), [self.generic_visit(node)], [])

    visit_BinOp = visit_UnaryOp = visit_Call = _seen

    def visit_AugAssign(self, node):
        return [self.generic_visit(node), ast.Expr(self._seen(ast.Name(node.target.id, ast.Load())))]


def _fits(value, kind):
    limit = 1 << (31 if kind == "int" else 63)
    return not isinstance(value, int) or kind == "va.f64" or -limit <= value < limit


def expectation(module, program):
    """Gives a function from the inputs to Python's value or exception class, and whether overflow may be raised."""
    values = []
    names = {"math": math, "va": types.SimpleNamespace(f64=float, **WRAPPERS)}
    names["seen"] = lambda value: values.append(value) or value
    tree = ast.fix_missing_locations(_Watching().visit(ast.parse(module.definition(program))))
    exec(compile(tree, "<oracle>", "exec"), names)

    def expected(*inputs):
        values.clear()
        try:
            outcome = names[program.name](*inputs)
        except ERRORS as error:
            outcome = type(error)
        steps_fit = program.is_idiom or all(_fits(value, "int") for value in values)
        return outcome, not (steps_fit and _fits(outcome, program.result))

    return expected


def compare(executor, module, main):
    """Raises `Disagreement` unless `main` does what CPython does. Gives each outcome, and counts of their kinds."""
    outcomes, counts = [], Counter()
    for which, program in enumerate(module.programs):
        expected, place = expectation(module, program), module.results.index(program.result)
        for inputs in program.inputs:
            wanted, may_overflow = expected(*inputs)
            try:
                got = executor.run(main(which, *inputs), timeout=120)[place]
            except ERRORS as error:
                got = type(error)
            if got == wanted or (got != got and wanted != wanted):
                counts["Python's error" if isinstance(got, type) else "Python's value"] += 1
            elif got is OverflowError and may_overflow:
                counts["overflow"] += 1
            else:
                text = module.definition(program)
                raise Disagreement(f"for {inputs}, CPython gives {wanted} and the device {got}:\n{text}")
            outcomes.append(repr(got))
    return outcomes, counts
