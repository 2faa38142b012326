"""Every operation of the IR gives on the simulator what NumPy gives."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

from tests.device.simulator.kernels import Builder, zeros
from vkasync.device.simulator import INFO
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Type

UNSIGNED = (Type.U32, Type.U64)
INTEGERS = (Type.I32, Type.I64, *UNSIGNED)
FLOATS = (Type.F32, Type.F64)
NUMBERS = INTEGERS + FLOATS


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def edges(kind):
    if kind is Type.BOOL:
        return np.array([False, True])
    if kind.is_float:
        info = np.finfo(kind.value)
        sizes = [0, 0.1, 0.5, 1, 1.5, 2.5, 3e4, info.max, info.smallest_subnormal, np.inf]
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan], kind.value)
    top = 1 << kind.bits - 1
    # The last is rounded wrongly to f32 by way of a double.
    values = [
        0,
        1,
        7,
        -1,
        -9,
        top,
        top - 1,
        1 << 30,
        -(1 << 30),
        0x9E3779B97F4A7C15,
        (1 << 60) + (1 << 36) + 1,
    ]
    return np.array([value % (1 << 64) for value in values], np.uint64).astype(kind.value)


def combinations(*columns):
    return [grid.ravel() for grid in np.meshgrid(*columns)]


def apply(op, gives, *columns):
    """The operation on each row, checked to be the same for operands from memory and for constants."""
    k, rows = Builder(), len(columns[0])
    kinds = [Type(column.dtype.name) for column in columns]
    with k.only(0):
        with k.repeat(rows) as row:
            operands = [k.load(2 + number, row, kind) for number, kind in enumerate(kinds)]
            k.store(0, row, k.op(op, *operands, gives=gives))
        for row in range(0, rows, 7):
            operands = [
                ir.Const(kind, column[row].item()) for kind, column in zip(kinds, columns, strict=True)
            ]
            k.store(1, row, k.op(op, *operands, gives=gives))
    results, from_constants, *_ = k.run(*[np.zeros(rows, gives.value)] * 2, *columns)
    assert_same(from_constants[::7], results[::7])
    return results


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    if actual.dtype.kind == "f":
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


UFUNCS = [
    (Op.COPY, np.copy, (*NUMBERS, Type.BOOL)),
    (Op.ADD, np.add, NUMBERS),
    (Op.SUB, np.subtract, NUMBERS),
    (Op.MUL, np.multiply, NUMBERS),
    (Op.NEG, np.negative, NUMBERS),
    (Op.DIV, np.divide, FLOATS),
    (Op.MIN, np.minimum, INTEGERS),
    (Op.MAX, np.maximum, INTEGERS),
    (Op.AND, np.bitwise_and, (*INTEGERS, Type.BOOL)),
    (Op.OR, np.bitwise_or, (*INTEGERS, Type.BOOL)),
    (Op.XOR, np.bitwise_xor, (*INTEGERS, Type.BOOL)),
    (Op.NOT, np.invert, (*INTEGERS, Type.BOOL)),
    (Op.EQ, np.equal, (*NUMBERS, Type.BOOL)),
    (Op.NE, np.not_equal, (*NUMBERS, Type.BOOL)),
    (Op.LT, np.less, NUMBERS),
    (Op.LE, np.less_equal, NUMBERS),
    (Op.ABS, np.abs, FLOATS),
    (Op.FLOOR, np.floor, FLOATS),
    (Op.TRUNC, np.trunc, FLOATS),
    (Op.ROUND_EVEN, np.rint, FLOATS),
    (Op.SQRT, np.sqrt, FLOATS),
]


@pytest.mark.parametrize(
    ("op", "ufunc", "kind"), [(op, f, kind) for op, f, kinds in UFUNCS for kind in kinds]
)
def test_elementwise(op, ufunc, kind):
    columns = combinations(*[edges(kind)] * getattr(ufunc, "nin", 1))
    expected = ufunc(*columns)
    assert_same(apply(op, Type(expected.dtype.name), *columns), expected)


@pytest.mark.parametrize(
    ("op", "ufunc"), [(Op.EXP2, np.exp2), (Op.LOG2, np.log2), (Op.SIN, np.sin), (Op.COS, np.cos)]
)
def test_real_functions(op, ufunc):
    values = edges(Type.F32)
    assert_same(apply(op, Type.F32, values), ufunc(values.astype(np.float64)).astype(np.float32))


@pytest.mark.parametrize("kind", UNSIGNED)
def test_integer_division(kind):
    a, b = combinations(edges(kind), edges(kind)[1:])
    assert_same(apply(Op.DIV, kind, a, b), a // b)
    assert_same(apply(Op.REM, kind, a, b), a % b)


@pytest.mark.parametrize("kind", INTEGERS)
def test_shifts(kind):
    a, count = combinations(edges(kind), np.array([0, 1, 13, kind.bits - 1], np.uint32))
    assert_same(apply(Op.SHL, kind, a, count), a << count.astype(a.dtype))
    assert_same(apply(Op.SHR, kind, a, count), a >> count.astype(a.dtype))


def test_bit_operations():
    a, b = combinations(edges(Type.U32), edges(Type.U32))
    assert apply(Op.MUL_HIGH, Type.U32, a, b).tolist() == (a.astype(np.uint64) * b >> np.uint64(32)).tolist()
    assert apply(Op.BIT_COUNT, Type.U32, a).tolist() == [np.binary_repr(x).count("1") for x in a]
    assert apply(Op.BIT_LENGTH, Type.U32, a).tolist() == np.frexp(a.astype(np.float64))[1].tolist()


@pytest.mark.parametrize("kind", [Type.BOOL, Type.I32, Type.F64])
def test_select(kind):
    columns = combinations(edges(Type.BOOL), edges(kind), edges(kind))
    assert_same(apply(Op.SELECT, kind, *columns), np.where(*columns))


@pytest.mark.parametrize(("source", "kind"), list(itertools.product(NUMBERS, repeat=2)))
def test_convert(source, kind):
    values = edges(source)
    if source.is_float and kind.is_integer:
        values = values[(values < 1e9) & (values > (-1e9 if kind.is_signed else -1))]
    assert_same(apply(Op.CONVERT, kind, values), values.astype(kind.value))


@pytest.mark.parametrize(("source", "kind"), [(a, b) for a in NUMBERS for b in NUMBERS if a.bits == b.bits])
def test_bitcast_keeps_every_bit(source, kind):
    signalling = np.array([0xFF800001 if kind.bits == 32 else 0xFFF0000000000001], f"u{kind.bits // 8}")
    values = np.insert(edges(source), 1, signalling.view(source.value))
    assert apply(Op.BITCAST, kind, values).tobytes() == values.tobytes()


@pytest.mark.parametrize("kind", [Type.I64, Type.U64, Type.F64])
def test_words(kind):
    values = edges(kind)
    low, high = values.view(np.uint32).reshape(-1, 2).T.copy()
    assert_same(apply(Op.LOW_WORD, Type.U32, values), low)
    assert_same(apply(Op.HIGH_WORD, Type.U32, values), high)
    assert_same(apply(Op.PACK, kind, low, high), values)


@pytest.mark.parametrize("kind", FLOATS)
def test_fma_rounds_once(kind):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 50)).astype(kind.value)
    # The rounding error of a product is exactly representable, and only a fused operation finds it.
    errors = [
        Fraction(float(x)) * Fraction(float(y)) - Fraction(float(x * y)) for x, y in zip(a, b, strict=True)
    ]
    assert apply(Op.FMA, kind, a, b, -(a * b)).tolist() == errors
    special = combinations(*[np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan], kind.value)] * 3)
    assert_same(apply(Op.FMA, kind, *special), special[0] * special[1] + special[2])


def test_fma_is_not_rounded_to_a_double_first():
    a, c = np.float32([1 + 2**-12]), np.float32([2**-80])
    assert apply(Op.FMA, Type.F32, a, a, c).tolist() == [1 + 2**-11 + 2**-23]


@pytest.mark.parametrize("element", list(Type))
def test_elements_load_and_store(element):
    values = edges(element.loaded)
    k = Builder()
    with k.when(k.op(Op.LT, k.lane, len(values))):
        k.store(1, k.lane, k.load(0, k.lane, element.loaded), element)
        k.store(2, k.lane, k.load(1, k.lane, element))
    _, narrow, wide = k.run(values, np.zeros(len(values), element.dtype), np.zeros_like(values), width=32)
    assert_same(narrow.astype(values.dtype), values.astype(element.dtype).astype(values.dtype))
    assert_same(wide, narrow.astype(values.dtype))


ATOMICS = [
    (Op.ATOMIC_EXCHANGE, lambda old, new: new, NUMBERS),
    (Op.ATOMIC_ADD, np.add, NUMBERS),
    (Op.ATOMIC_MIN, np.minimum, INTEGERS),
    (Op.ATOMIC_MAX, np.maximum, INTEGERS),
    (Op.ATOMIC_AND, np.bitwise_and, INTEGERS),
    (Op.ATOMIC_OR, np.bitwise_or, INTEGERS),
    (Op.ATOMIC_XOR, np.bitwise_xor, INTEGERS),
    (Op.ATOMIC_CAS, lambda old, expected: np.where(old == expected, old.dtype.type(5), old), INTEGERS),
]


@pytest.mark.parametrize(
    ("op", "update", "kind"), [(op, f, kind) for op, f, kinds in ATOMICS for kind in kinds]
)
def test_atomics(op, update, kind):
    old, operands = combinations(edges(kind), edges(kind))
    k = Builder()
    with k.only(0), k.repeat(len(old)) as row:
        operand = k.access(Op.ATOMIC_LOAD, 1, row, element=kind)
        new = [ir.Const(kind, 5)] if op is Op.ATOMIC_CAS else []
        k.access(Op.ATOMIC_STORE, 1, row, k.access(op, 0, row, operand, *new, element=kind), element=kind)
    updated, returned = k.run(old, operands)
    assert_same(updated, update(old, operands))
    assert_same(returned, old)


@pytest.mark.parametrize("width", INFO.subgroup_sizes)
@pytest.mark.parametrize("seed", [None, 1, 3])
def test_collectives(width, seed):
    random = np.random.default_rng(width)
    words = random.integers(0, 1 << 32, width, dtype=np.uint32)
    sources = random.integers(0, width, width, dtype=np.uint32)
    votes = np.arange(width) % 3 == 2
    k = Builder()
    word, vote = k.load(1, k.lane), k.load(3, k.lane, Type.BOOL)
    results = [
        (k.op(Op.SELECT, k.op(Op.ANY, vote), 1, 0), 1),
        (k.op(Op.SELECT, k.op(Op.ANY, ir.FALSE), 1, 0), 0),
        (k.op(Op.COUNT, vote), votes.sum()),
        (k.op(Op.RANK, vote), votes.cumsum() - votes),
        (k.op(Op.FIRST, vote), 2),
        (k.op(Op.SHUFFLE, word, k.load(2, k.lane)), words[sources]),
        (k.op(Op.LANE_SUM, word), words.sum(dtype=np.uint32)),
        (k.op(Op.CONVERT, k.op(Op.LANE_SUM, ir.Const(Type.F32, 0.5)), gives=Type.U32), width // 2),
        (k.op(Op.CONVERT, k.op(Op.LANE_SUM, ir.Const(Type.I32, -1)), gives=Type.U32), (1 << 32) - width),
    ]
    for row, (result, _) in enumerate(results):
        k.store(0, k.op(Op.ADD, k.lane, row * width), result)
    out, *_ = k.run(len(results) * width, words, sources, votes, width=width, seed=seed)
    for row, (_, expected) in zip(out.reshape(-1, width), results, strict=True):
        np.testing.assert_array_equal(row, expected)


def test_workgroups_have_their_own_numbers_and_buffers():
    k = Builder()
    private, shared = ir.Buffer("private", Type.U32, 1), ir.Buffer("shared", Type.U32, 4, shared=True)
    k.store(private, 0, k.lane)
    k.store(shared, k.lane, k.op(Op.MUL, k.workgroup, 4))
    k.do(Op.SYNC_LANES)
    number = k.op(Op.ADD, k.load(shared, 3), k.load(private, 0))
    k.store(0, number, number)
    assert k.run(12, workgroups=3, seed=3)[0].tolist() == list(range(12))


def test_clock_advances():
    k = Builder()
    with k.only(0):
        k.store(0, 0, k.op(Op.CLOCK))
        k.store(0, 1, k.op(Op.CLOCK))
    earlier, later = k.run(2)[0]
    assert earlier < later


@pytest.mark.parametrize("spacing", [1, 100_000])
def test_switch(spacing):
    k = Builder()
    cases = [((value * spacing, (value + 10) * spacing), []) for value in range(1, 8)]
    k.add(ir.Switch(k.op(Op.MUL, k.lane, spacing), cases))
    for number, (_, body) in enumerate(cases, 1):
        with k.inside(body):
            k.store(0, k.lane, number)
    expected = [lane % 10 if lane < 20 and lane % 10 < 8 else 0 for lane in range(32)]
    assert k.run(zeros(32), width=32)[0].tolist() == expected


def test_a_value_from_outside_a_loop_outlasts_the_temporaries_inside():
    k = Builder()
    step = k.op(Op.ADD, k.lane, 1)
    with k.repeat(3):
        k.access(Op.ATOMIC_ADD, 0, 0, step)
        k.store(1, k.lane, k.op(Op.ADD, k.op(Op.COPY, 50), k.op(Op.COPY, 60)))
    assert k.run(zeros(1), 4)[0].tolist() == [30]


def test_nesting_deeper_than_python_allows():
    k = Builder()
    total = k.op(Op.COPY, 0)

    def nest(depth):
        if depth == 0:
            k.op(Op.ADD, total, k.op(Op.COUNT, ir.TRUE), into=total)
            return
        with k.loop(), k.when(ir.TRUE), k.when(ir.TRUE):
            nest(depth - 1)
            k.op(Op.ADD, total, 1, into=total)
            k.add(ir.Break())

    nest(50)
    k.store(0, k.lane, total)
    assert k.run(4, seed=3)[0].tolist() == [54] * 4
