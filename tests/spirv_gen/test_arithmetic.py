"""Every computing operation, on every type that it takes, against NumPy on the real driver."""

import itertools

import numpy as np
import pytest

from tests.hand_built import Program
from vkasync.ir.nodes import OVERFLOWS, Const, Op, Type, u32
from vkasync.lang.scalars import limits

INTEGERS = [Type.I32, Type.U32, Type.I64, Type.U64]
FLOATS = [Type.F32, Type.F64]
COMPARISONS = {Op.EQ: np.equal, Op.NE: np.not_equal, Op.LT: np.less, Op.LE: np.less_equal}
BITWISE = {Op.AND: np.bitwise_and, Op.OR: np.bitwise_or, Op.XOR: np.bitwise_xor}
RING = {Op.ADD: np.add, Op.SUB: np.subtract, Op.MUL: np.multiply}


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def edges(kind):
    if kind is Type.BOOL:
        return np.array([False, True])
    if kind.is_float:
        finite = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.1, 3.3, -7.7, 16777217.0, 1e-10, 3e18]
        finite += [-1.5, 3.5, 2.0**51 + 0.5, -(2.0**52) - 1, 1e30]
        return np.array([*finite, np.inf, -np.inf, np.nan], kind.value)
    top = 1 << kind.bits
    patterns = [
        0,
        1,
        2,
        7,
        255,
        2**24 + 1,
        2**31 - 1,
        2**31,
        top // 2 - 1,
        top // 2,
        top // 3,
        top - 7,
        top - 1,
    ]
    return np.array(patterns, f"uint{kind.bits}").view(kind.value)


def pairs(kind):
    return (grid.ravel() for grid in np.meshgrid(edges(kind), edges(kind)))


class Comparison(Program):
    """Collects device values beside what they should be, then runs them all in one kernel."""

    def __init__(self, device):
        super().__init__(device, workgroups=1024 // device.width)
        self.expected = {}

    def expect(self, name, value, expected, element=None, **tolerance):
        self.output(name, value, element)
        self.expected[name] = (np.resize(expected, self.lanes), tolerance)

    def check(self):
        for name, found in self.run().items():
            expected, tolerance = self.expected[name]
            if tolerance:
                np.testing.assert_allclose(found, expected, err_msg=str(name), **tolerance)
                continue
            np.testing.assert_array_equal(found, expected, err_msg=str(name))
            zeros = expected == 0
            np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]), str(name))


@pytest.fixture
def program(vulkan_device):
    return Comparison(vulkan_device)


def expect_common(program, kind, binary, comparisons):
    a, b = pairs(kind)
    x, y = program.input(a), program.input(b)
    for op, function in binary.items():
        program.expect(op, program.op(op, x, y), function(a, b))
    for op in comparisons:
        program.expect(op, program.test(op, x, y), COMPARISONS[op](a, b))
    choice = np.arange(len(a)) % 3 == 0
    program.expect(Op.SELECT, program.op(Op.SELECT, program.input(choice), x, y), np.where(choice, a, b))
    program.expect(Op.COPY, program.op(Op.COPY, x), a)
    return a, b, x, y


def test_bools(program):
    a, _, x, _ = expect_common(program, Type.BOOL, BITWISE, [Op.EQ, Op.NE])
    program.expect(Op.NOT, program.op(Op.NOT, x), ~a)
    program.check()


@pytest.mark.parametrize("kind", INTEGERS, ids=str)
def test_integers(program, kind):
    binary = RING | BITWISE | {Op.MIN: np.minimum, Op.MAX: np.maximum}
    a, b, x, y = expect_common(program, kind, binary, COMPARISONS)
    program.expect(Op.NEG, program.op(Op.NEG, x), -a)
    program.expect(Op.NOT, program.op(Op.NOT, x), ~a)
    counts = np.arange(len(a), dtype=np.uint32) % kind.bits
    count = program.input(counts)
    program.expect(Op.SHL, program.op(Op.SHL, x, count, to=kind), a << counts.astype(a.dtype))
    program.expect(Op.SHR, program.op(Op.SHR, x, count, to=kind), a >> counts.astype(a.dtype))
    if not kind.is_signed:
        divisors = np.maximum(b, 1)
        divisor = program.input(divisors)
        program.expect(Op.DIV, program.op(Op.DIV, x, divisor), a // divisors)
        program.expect(Op.REM, program.op(Op.REM, x, divisor), a % divisors)
    high = (a.astype(object) * b.astype(object) >> kind.bits).astype(a.dtype)
    program.expect(Op.MUL_HIGH, program.op(Op.MUL_HIGH, x, y), high)
    if kind is Type.U32:
        program.expect(Op.BIT_COUNT, program.op(Op.BIT_COUNT, x), [n.bit_count() for n in a.tolist()])
        program.expect(Op.BIT_LENGTH, program.op(Op.BIT_LENGTH, x), [n.bit_length() for n in a.tolist()])
    program.check()


@pytest.mark.parametrize("kind", [Type.I32, Type.I64], ids=str)
def test_overflow(program, kind):
    a, b = pairs(kind)
    (least, most), x, y = limits(kind), program.input(a), program.input(b)
    a, b = a.astype(object), b.astype(object)
    cases = [(x, y, a, b)]
    for known in (least, -3, -1, 2, 3, most):
        cases += [(x, Const(kind, known), a, known), (Const(kind, known), x, known, a)]
    for op, tested in OVERFLOWS.items():
        for index, (left, right, *values) in enumerate(cases):
            exact = RING[tested](*values)
            program.expect((op, index), program.test(op, left, right), (exact < least) | (exact > most))
    program.check()


@pytest.mark.parametrize("kind", FLOATS, ids=str)
def test_floats(program, kind):
    a, b, x, y = expect_common(program, kind, RING, COMPARISONS)
    unary = {
        Op.NEG: np.negative,
        Op.ABS: np.abs,
        Op.FLOOR: np.floor,
        Op.TRUNC: np.trunc,
        Op.ROUND_EVEN: np.rint,
    }
    for op, function in unary.items():
        program.expect(op, program.op(op, x), function(a))
    program.expect(Op.DIV, program.op(Op.DIV, x, y), a / b, rtol=1e-6, atol=1e-37)  # denormals may flush
    program.expect(Op.SQRT, program.op(Op.SQRT, x), np.sqrt(a), rtol=1e-6)
    program.expect(Op.FMA, program.op(Op.FMA, x, y, x), a * b + a, rtol=1e-6)
    program.check()


@pytest.mark.parametrize("kind", FLOATS, ids=str)
def test_floats_are_neither_fused_nor_simplified(program, kind):
    a = np.random.default_rng(0).uniform(1, 2, 512).astype(kind.value)
    x, square = program.input(a), program.input(a * a)
    program.expect("fused", program.op(Op.SUB, program.op(Op.MUL, x, x), square), np.zeros_like(a))
    big = Const(kind, 2.0**60)
    program.expect("absorbed", program.op(Op.SUB, program.op(Op.ADD, x, big), big), np.zeros_like(a))
    b = edges(kind)
    y = program.input(b)
    program.expect("times zero", program.op(Op.MUL, y, Const(kind, 0.0)), b * 0)
    program.expect("plus zero", program.op(Op.ADD, y, Const(kind, 0.0)), b + 0)
    program.expect("zero over", program.op(Op.DIV, Const(kind, 0.0), y), 0 / b)
    program.expect("over itself", program.op(Op.DIV, y, y), b / b, rtol=1e-6)
    program.expect("minus itself", program.op(Op.SUB, y, y), b - b)
    program.expect("is nan", program.test(Op.NE, y, y), np.isnan(b))
    program.expect("not less", program.op(Op.NOT, program.test(Op.LT, y, big)), ~(b < 2.0**60))
    program.check()


def test_transcendentals(program):
    a = np.linspace(-np.pi, np.pi, 200, dtype=np.float32)
    x = program.input(a)
    program.expect(Op.SIN, program.op(Op.SIN, x), np.sin(a), atol=2**-11)
    program.expect(Op.COS, program.op(Op.COS, x), np.cos(a), atol=2**-11)
    program.expect(Op.EXP2, program.op(Op.EXP2, x), np.exp2(a), rtol=2e-6)
    program.expect(Op.LOG2, program.op(Op.LOG2, program.input(np.exp2(a))), a, atol=2e-6)
    program.check()


@pytest.mark.parametrize("source", INTEGERS + FLOATS, ids=str)
def test_conversions(program, source):
    for target in INTEGERS + FLOATS:
        a = edges(source)
        if source.is_float and target.is_integer:
            limits = np.iinfo(target.value)
            a = np.append(a, np.array([0.75 * limits.max], source.value))
            a = a[(a >= limits.min) & (a < float(limits.max))]
        x = program.input(a)
        program.expect((Op.CONVERT, target), program.op(Op.CONVERT, x, to=target), a.astype(target.value))
        if source.bits == target.bits:
            program.expect((Op.BITCAST, target), program.op(Op.BITCAST, x, to=target), a.view(target.value))
    program.check()


def test_words_of_wide_types(program):
    for kind in (Type.I64, Type.U64, Type.F64):
        a = edges(kind)
        lows, highs = a.view(np.uint32)[::2], a.view(np.uint32)[1::2]
        x = program.input(a)
        program.expect((Op.LOW_WORD, kind), program.op(Op.LOW_WORD, x, to=Type.U32), lows)
        program.expect((Op.HIGH_WORD, kind), program.op(Op.HIGH_WORD, x, to=Type.U32), highs)
        program.expect(kind, program.op(Op.PACK, program.input(lows), program.input(highs), to=kind), a)
    program.check()


def test_wide_integers_with_known_masks(program):
    a = edges(Type.U64)
    x = program.input(a)
    for op, function in (BITWISE | {Op.REM: np.remainder}).items():
        for mask in (255, 2**32, 2**64 - 2**32):
            program.expect((op, mask), program.op(op, x, Const(Type.U64, mask)), function(a, np.uint64(mask)))
    high = program.op(Op.SHR, x, u32(32), to=Type.U64)
    program.expect("shifts", program.op(Op.SHL, high, u32(32), to=Type.U64), a - a % np.uint64(2**32))
    program.check()


def test_constants(program):
    for kind in [*INTEGERS, *FLOATS, Type.BOOL]:
        values = edges(kind)
        position = program.op(Op.REM, program.index, u32(len(values)))
        chosen = Const(kind, values[0].item())
        for index, value in itertools.islice(enumerate(values.tolist()), 1, None):
            chosen = program.op(
                Op.SELECT, program.test(Op.EQ, position, u32(index)), Const(kind, value), chosen
            )
        program.expect(kind, chosen, values)
    program.check()


def test_small_elements_widen_and_narrow(program):
    wide = edges(Type.I32)
    for kind in (Type.I8, Type.U8, Type.I16, Type.U16):
        small = np.array([0, 1, 127, 128, 255, 32767, 32768, 65535]).astype(kind.value)
        program.expect((Op.LOAD, kind), program.input(small), small)
        program.expect((Op.STORE, kind), program.input(wide), wide.astype(kind.value), kind)
    ties = np.array([1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-11 + 2**-20, 65519, 65520], np.float32)
    singles = np.append(edges(Type.F32), ties)
    halves = singles.astype(np.float16)
    program.expect((Op.LOAD, Type.F16), program.input(halves), halves)
    program.expect((Op.STORE, Type.F16), program.input(singles), halves, Type.F16)
    program.expect("any byte is true", program.input(np.uint8([0, 1, 2, 255]).view(bool)), [0, 1, 1, 1])
    program.check()
