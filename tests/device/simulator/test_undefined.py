"""Each kind of undefined behaviour is caught on its line, and its correct twin runs."""

import numpy as np
import pytest

from tests.device.simulator.kernels import Builder, zeros
from vkasync.device.simulator import Simulator, UndefinedBehaviour
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Type
from vkasync.lang import errors

PRIVATE = ir.Buffer("private", Type.U32, 4)
SHARED = ir.Buffer("shared", Type.U32, 4, shared=True)


def f32(value):
    return ir.Const(Type.F32, value)


def moved(k, offset):
    low, high = k.address(0)
    return k.op(Op.ADD, low, offset), high


def partly_written(k, place, index):
    k.store(place, k.lane, 1)
    return k.op(Op.ADD, k.load(place, index), 1)


def f32_to(k, kind, value):
    return k.op(Op.CONVERT, f32(value), gives=kind)


# What to build from a value, a value that is fine, one that is not, and what the message says.
CASES = [
    (lambda k, x: k.load(0, x), 7, 8, "bytes 32 to 36, out of range of the 32-byte allocation"),
    (lambda k, x: k.access(Op.ATOMIC_ADD, 0, x, 1), 7, 0xFFFFFFFF, "out of range"),
    (lambda k, x: k.load(moved(k, x), 0), 0, 0xFFFFFFFC, "bytes -4 to 0"),
    (lambda k, x: k.load(moved(k, x), 0), 4, 2, "misaligned 4-byte access"),
    (lambda k, x: k.load(moved(k, x), 0, Type.F64), 8, 4, "misaligned 8-byte access"),
    (lambda k, x: k.load((0, 0) if x else 0, 0), 0, 1, "in no allocation"),
    (lambda k, x: k.load(PRIVATE, k.op(Op.COPY, x)), 3, 4, "index 4 is out of range of the buffer 'private'"),
    (lambda k, x: k.load(SHARED, x), 3, 9, "index 9 is out of range of the buffer 'shared'"),
    (lambda k, x: k.op(Op.DIV, 1, x), 1, 0, "division by zero"),
    (lambda k, x: k.op(Op.REM, 1, k.op(Op.COPY, x)), 1, 0, "division by zero"),
    (lambda k, x: k.op(Op.SHL, 1, x), 31, 32, "shift of a 32-bit integer by 32"),
    (lambda k, x: k.op(Op.SHR, ir.Const(Type.I64, 1), k.op(Op.COPY, x)), 63, 64, "64-bit integer by 64"),
    (lambda k, x: f32_to(k, Type.I32, x), -(2.0**31), 2.0**31, "conversion of 2147483648.0"),
    (lambda k, x: f32_to(k, Type.U32, x), -0.5, -1.0, "conversion of -1.0"),
    (lambda k, x: f32_to(k, Type.U64, x), 1.0, float("nan"), "conversion of nan"),
    (lambda k, x: k.op(Op.SHUFFLE, k.lane, k.op(Op.COPY, x)), 3, 4, "SHUFFLE from lane 4"),
    (lambda k, x: k.op(Op.FIRST, k.op(Op.EQ, k.lane, x)), 3, 4, "holds in no lane"),
    (lambda k, x: partly_written(k, 1, k.op(Op.ADD, k.lane, x)), 0, 4, "never-written device memory"),
    (lambda k, x: partly_written(k, PRIVATE, k.op(Op.XOR, k.lane, x)), 0, 1, "of the buffer 'private'"),
    (lambda k, x: k.access(Op.ATOMIC_ADD, x, 0, 1), 0, 1, "never-written device memory"),
    (lambda k, x: k.op(Op.ADD, k.op(Op.PARAMETER, x), 1), 3, 4, "a parameter that the dispatch did not give"),
]


@pytest.mark.parametrize(("build", "fine", "undefined", "message"), CASES)
def test_caught_and_its_twin_is_not(build, fine, undefined, message):
    good, bad = Builder(), Builder()
    build(good, fine)
    good.run(zeros(8), 8)
    build(bad, undefined)
    with pytest.raises(UndefinedBehaviour, match=message) as caught:
        bad.run(zeros(8), 8)
    assert f'File "{__file__}", line {bad.body[-1].span.line}' in str(caught.value)


def test_the_message_shows_the_chain_of_callers(tmp_path):
    source = tmp_path / "tasks.py"
    source.write_text("def inner(n):\n    return 1 // n\ndef outer():\n    inner(0)\n")
    k = Builder()
    k.op(Op.DIV, 1, k.op(Op.XOR, k.lane, 2))
    k.body[-1].span = ir.Span(str(source), "inner", 2, caller=ir.Span(str(source), "outer", 4))
    with pytest.raises(errors.DeviceError) as caught:
        k.run()
    assert str(caught.value).splitlines()[1:] == [
        "in lane 2 of workgroup 0 at",
        f'  File "{source}", line 4, in outer',
        "    inner(0)",
        f'  File "{source}", line 2, in inner',
        "    return 1 // n",
    ]


def test_freed_memory():
    device = Simulator(4, None)
    memory = device.allocate(4)
    k = Builder()
    k.load((memory.address & 0xFFFFFFFF, memory.address >> 32), 0)
    k.run(device=device)
    memory.free()
    with pytest.raises(UndefinedBehaviour, match="was freed"):
        k.run(device=device)


def branch(k, condition):
    with k.when(condition):
        k.op(Op.COPY, 0)


USES = [
    lambda k, x: k.op(Op.ADD, 1, x),
    lambda k, x: k.op(Op.AND, x, 0),
    lambda k, x: k.op(Op.NOT, x),
    lambda k, x: k.op(Op.MIN, 0, x),
    lambda k, x: k.op(Op.BIT_COUNT, x),
    lambda k, x: k.op(Op.NE, x, 1),
    lambda k, x: k.op(Op.CONVERT, x, gives=Type.U64),
    lambda k, x: k.op(Op.CONVERT, x, gives=Type.F32),
    lambda k, x: k.op(Op.FLOOR, k.op(Op.BITCAST, x, gives=Type.F32)),
    lambda k, x: k.op(Op.SELECT, k.op(Op.NE, x, 0), k.lane, 0),
    lambda k, x: k.op(Op.ANY, k.op(Op.NE, x, 0)),
    lambda k, x: k.op(Op.LANE_SUM, x),
    lambda k, x: k.op(Op.SHUFFLE, 0, x),
    lambda k, x: k.load(0, x),
    lambda k, x: k.load(PRIVATE, x),
    lambda k, x: k.load(SHARED, x),
    lambda k, x: branch(k, k.op(Op.NE, x, 0)),
    lambda k, x: branch(k, k.op(Op.COPY, k.op(Op.NE, 0, x))),
    lambda k, x: k.add(ir.Switch(x, [((0,), [])])),
]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("lanes", [3, 4])
def test_use_of_an_unassigned_variable(use, lanes):
    k = Builder()
    x = ir.Var("x", Type.U32)
    with k.when(k.op(Op.LT, k.lane, lanes)):
        k.op(Op.COPY, 0, into=x)
    use(k, x)
    if lanes == 4:
        k.run(zeros(1))
        return
    with pytest.raises(UndefinedBehaviour, match="the unassigned variable 'x'\nin lane 3"):
        k.run(zeros(1))


def test_unwritten_data_may_be_moved_and_stays_undefined():
    k = Builder()
    word = k.load(SHARED, k.lane)
    word = k.op(Op.BITCAST, k.op(Op.BITCAST, word, gives=Type.F32), gives=Type.I32)
    word = k.op(Op.SELECT, k.op(Op.NE, k.op(Op.BITCAST, word, gives=Type.U32), 0), 1, 0)
    k.store(0, k.lane, k.op(Op.PACK, k.lane, word, gives=Type.F64))
    pair = k.load(0, k.lane, Type.U64)
    written, unwritten = k.op(Op.LOW_WORD, pair), k.op(Op.HIGH_WORD, pair)
    mixed = k.op(Op.SELECT, k.op(Op.EQ, k.lane, 2), written, unwritten)
    k.store(1, k.lane, k.op(Op.ADD, k.op(Op.SHUFFLE, mixed, 2), written))
    pairs, sums = k.run(zeros(8), 4)
    assert sums.tolist() == [2, 3, 4, 5]
    assert pairs[::2].tolist() == [0, 1, 2, 3] and pairs[1::2].all()
    k.op(Op.ADD, unwritten, 1)
    with pytest.raises(UndefinedBehaviour, match="undefined value"):
        k.run(zeros(8), 4)


def test_unwritten_data_may_differ_from_anything():
    k = Builder()
    unwritten, two = k.load(SHARED, k.lane), k.op(Op.SHUFFLE, k.lane, 2)
    for array, pair in enumerate([(unwritten, two), (two, unwritten), (k.lane, two)]):
        k.store(array, k.lane, k.op(Op.SELECT, k.op(Op.MAY_DIFFER, *pair, gives=Type.BOOL), 1, 0))
    assert [each.tolist() for each in k.run(4, 4, 4)] == [[1, 1, 1, 1], [1, 1, 1, 1], [1, 1, 0, 1]]


def test_a_written_byte_survives_a_copy_of_its_word():
    k = Builder()
    with k.only(0):
        k.store(0, 1, ir.Const(Type.I32, 7), Type.U8)
        k.store(0, 1, k.load(0, 0))
        k.store(1, 0, k.op(Op.NEG, k.load(0, 5, Type.U8)))
    assert k.run(2, np.zeros(1, np.int32))[1].tolist() == [-7]


def case_for(k, condition):
    """Unlike an `If`, a `Switch` lets lanes part before the collective itself is reached."""
    k.add(ir.Switch(k.op(Op.SELECT, condition, 1, 0, gives=Type.U32), [((1,), body := [])]))
    return k.inside(body)


def test_lanes_that_leave_a_loop_of_collectives_at_different_places():
    def run(lanes):
        k = Builder()
        with k.loop():
            k.op(Op.ANY, ir.TRUE)
            k.break_if(k.op(Op.LT, k.lane, lanes))
            k.add(ir.Break())
        k.run()

    run(0)
    run(4)
    with pytest.raises(UndefinedBehaviour, match="only 3 of 4 lanes take a branch that decides a collective"):
        run(3)


@pytest.mark.parametrize("op", [Op.ANY, Op.SYNC_LANES])
@pytest.mark.parametrize("seed", [None, 0, 3])
def test_a_collective_that_some_lanes_skip(op, seed):
    def run(lanes):
        k = Builder()
        with case_for(k, k.op(Op.LT, k.lane, lanes)):
            k.do(op) if op is Op.SYNC_LANES else k.op(op, ir.TRUE)
        k.run(seed=seed)

    run(0)
    run(4)
    with pytest.raises(UndefinedBehaviour, match=rf"(?s)lanes 0-2 reached {op.name}.*lane 3 reached the end"):
        run(3)


def test_like_collectives_on_two_sides_of_a_branch():
    k = Builder()
    switch = k.add(ir.Switch(k.lane, [((0, 1), []), ((2, 3), [])]))
    with k.inside(switch.bodies()[0]):
        k.op(Op.COUNT, ir.TRUE)
    with k.inside(switch.bodies()[1]):
        k.op(Op.COUNT, ir.FALSE)
    with pytest.raises(UndefinedBehaviour, match=r"(?s)COUNT, ir.TRUE.*lanes 2-3.*COUNT, ir.FALSE"):
        k.run()


@pytest.mark.parametrize("outer", [False, True])
def test_one_collective_in_different_iterations(outer):
    def run(divisor):
        k = Builder()
        with k.repeat(4) as i, k.repeat(4) as j:
            chosen, other = (i, j) if outer else (j, i)
            mine = k.op(Op.EQ, chosen, k.op(Op.DIV, k.lane, divisor))
            with case_for(k, k.op(Op.AND, mine, k.op(Op.EQ, other, 0))):
                k.op(Op.ANY, ir.TRUE)
        k.run()

    run(4)
    with pytest.raises(UndefinedBehaviour, match="lanes 0-1 reached ANY"):
        run(2)
