"""Builds IR kernels by hand for the simulator's tests. Each instruction's span is the line that made it."""

import sys
from contextlib import contextmanager

import numpy as np

from vkasync.device.interface import Region
from vkasync.device.simulator import Simulator
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Type

_GIVES = {
    **dict.fromkeys((Op.EQ, Op.NE, Op.LT, Op.LE, Op.ANY), Type.BOOL),
    **dict.fromkeys((Op.COUNT, Op.RANK, Op.FIRST, Op.LOW_WORD, Op.HIGH_WORD), Type.U32),
    **dict.fromkeys((Op.LANE, Op.WORKGROUP, Op.CLOCK), Type.U32),
}


def _span():
    frame = sys._getframe()
    while frame.f_globals["__name__"] in (__name__, "contextlib"):
        frame = frame.f_back
    return ir.Span(frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno)


def _operand(value):
    return ir.u32(value) if isinstance(value, int) else value


class Builder:
    """A plain int stands for a u32. A place is a `Buffer`, the number of an array, or (low, high)."""

    def __init__(self):
        self.body = []
        self._open = self.body
        self.lane = self.op(Op.LANE)
        self.workgroup = self.op(Op.WORKGROUP)

    def _add(self, op, target, args, **place):
        self._open.append(ir.Instr(op, target, tuple(map(_operand, args)), _span(), **place))
        return target

    def op(self, op, *args, gives=None, into=None):
        kind = gives or _GIVES.get(op) or _operand(args[op is Op.SELECT]).type
        return self._add(op, into or ir.Var(op.name.lower(), kind), args)

    def do(self, op):
        self._add(op, None, ())

    def address(self, array):
        return self.op(Op.PARAMETER, 2 * array), self.op(Op.PARAMETER, 2 * array + 1)

    def access(self, op, place, index, *values, element=Type.U32):
        if isinstance(place, ir.Buffer):
            element, first, where = place.element, (), {"buffer": place}
        else:
            first, where = self.address(place) if isinstance(place, int) else place, {"element": element}
        target = None if op in (Op.STORE, Op.ATOMIC_STORE) else ir.Var("loaded", element.loaded)
        return self._add(op, target, (*first, index, *values), **where)

    def load(self, place, index, element=Type.U32):
        return self.access(Op.LOAD, place, index, element=element)

    def store(self, place, index, value, element=None):
        self.access(Op.STORE, place, index, value, element=element or _operand(value).type)

    @contextmanager
    def inside(self, body):
        outer, self._open = self._open, body
        yield
        self._open = outer

    def add(self, statement):
        self._open.append(statement)
        return statement

    def when(self, condition):
        return self.inside(self.add(ir.If(condition, [])).then)

    def otherwise(self):
        return self.inside(self._open[-1].otherwise)

    def only(self, lane, workgroup=0):
        return self.when(
            self.op(Op.AND, self.op(Op.EQ, self.lane, lane), self.op(Op.EQ, self.workgroup, workgroup))
        )

    def loop(self):
        return self.inside(self.add(ir.Loop([], _span())).body)

    def break_if(self, condition):
        self.add(ir.If(condition, [ir.Break()]))

    @contextmanager
    def repeat(self, times):
        counter = self.op(Op.COPY, 0)
        with self.loop():
            self.break_if(self.op(Op.LE, times, counter))
            yield counter
            self.op(Op.ADD, counter, 1, into=counter)

    def run(self, *arrays, width=4, workgroups=1, seed=None, device=None):
        """An array is a NumPy array, or a number of words left unwritten. Gives back their contents."""
        device = device or Simulator(width, seed)
        results = [np.empty(array, np.uint32) if isinstance(array, int) else array.copy() for array in arrays]
        memories = [device.allocate(result.nbytes) for result in results]
        for array, memory in zip(arrays, memories, strict=True):
            if not isinstance(array, int):
                device.write(memory, 0, memoryview(array.view(np.uint8)))
        words = [word for memory in memories for word in (memory.address & 0xFFFFFFFF, memory.address >> 32)]
        pipeline = device.build(ir.Kernel(self.body, device.width))
        device.dispatch(pipeline, workgroups, words, fetch=Region(device.allocate(0), 0, 0))
        for result, memory in zip(results, memories, strict=True):
            device.read(memory, 0, memoryview(result.view(np.uint8)))
        return results


def zeros(words):
    return np.zeros(words, np.uint32)
