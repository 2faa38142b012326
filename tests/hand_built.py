"""Builds and runs small IR kernels, with no front end in between."""

import os
import re
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from vkasync.device.interface import Region
from vkasync.ir.nodes import Break, If, Instr, Kernel, Loop, Op, Type, Var, u32

ROOT = Path(__file__).parents[1]


class Program:
    """A kernel under construction, and its arrays. `index` numbers the lanes of the whole dispatch."""

    def __init__(self, device, workgroups=1):
        self.device, self.workgroups = device, workgroups
        self.lanes = device.width * workgroups
        self.body, self.arrays, self.outputs = [], [], {}
        self.table = (self.op(Op.PARAMETER, u32(0)), self.op(Op.PARAMETER, u32(1)))
        self.lane = self.op(Op.LANE)
        self.index = self.op(Op.ADD, self.op(Op.MUL, self.op(Op.WORKGROUP), u32(device.width)), self.lane)

    def op(self, op, *args, to=None, into=None, **place):
        """The result has type `to`, or else that of the last operand."""
        target = into or Var(op.name.lower(), to or (args[-1].type if args else Type.U32))
        self.body.append(Instr(op, target, args, **place))
        return target

    def do(self, op, *args, **place):
        self.body.append(Instr(op, None, args, **place))

    def test(self, op, *args):
        return self.op(op, *args, to=Type.BOOL)

    @contextmanager
    def inside(self, body):
        outer, self.body = self.body, body
        yield
        self.body = outer

    def when(self, condition):
        self.body.append(If(condition, []))
        return self.inside(self.body[-1].then)

    def loop(self):
        self.body.append(Loop([]))
        return self.inside(self.body[-1].body)

    def break_if(self, condition):
        self.body.append(If(condition, [Break()]))

    def address(self, array):
        """`run` copies the array to the device and back."""
        first = 2 * len(self.arrays)
        self.arrays.append(array)
        return [self.op(Op.LOAD, *self.table, u32(first + i), element=Type.U32) for i in range(2)]

    def input(self, array):
        element = Type(array.dtype.name)
        padded = np.resize(array, self.lanes)
        return self.op(Op.LOAD, *self.address(padded), self.index, to=element.loaded, element=element)

    def output(self, name, value, element=None):
        element = element or value.type
        self.outputs[name] = np.zeros(self.lanes, element.value)
        self.do(Op.STORE, *self.address(self.outputs[name]), self.index, value, element=element)

    def run(self, *parameters):
        """These follow the two parameters that hold the address of the arrays' table."""
        device = self.device
        memories = [upload(device, array) for array in self.arrays]
        table = upload(device, np.array([memory.address for memory in memories], np.uint64))
        pipeline = device.build(Kernel(self.body, device.width))
        device.dispatch(pipeline, self.workgroups, [*words(table), *parameters], fetch=Region(table, 0, 0))
        for array, memory in zip(self.arrays, memories, strict=True):
            device.read(memory, 0, array.view(np.uint8).data)
        for resource in (*memories, table, pipeline):
            resource.free()
        return self.outputs


def words(memory):
    return [memory.address & 0xFFFFFFFF, memory.address >> 32]


def upload(device, array):
    memory = device.allocate(array.nbytes)
    device.write(memory, 0, array.view(np.uint8).data)
    return memory


def download(device, memory):
    data = bytearray(memory.nbytes)
    device.read(memory, 0, memoryview(data))
    return bytes(data)


def counting_kernel(width):
    """Every lane adds parameter 2 to the word whose address is in parameters 0 and 1."""
    low, high, amount = (Var(name, Type.U32) for name in ("low", "high", "amount"))
    body = [Instr(Op.PARAMETER, var, (u32(i),)) for i, var in enumerate((low, high, amount))]
    return Kernel([*body, Instr(Op.ATOMIC_ADD, None, (low, high, u32(0), amount), element=Type.U32)], width)


def run_python(source, **environment):
    """Runs a script in a fresh process, where the driver is not loaded yet. Returns what it printed."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("VKASYNC_")}
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env=inherited | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return re.sub(r"(?m)^Validation Layer Info.*\n", "", result.stdout)  # where the layer logs to
