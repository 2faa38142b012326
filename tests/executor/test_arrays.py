"""NumPy arrays as arguments and results."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import vkasync as va
from vkasync.device.simulator import Simulator
from vkasync.executor import programs
from vkasync.ir import nodes as ir


@va.task
async def add(target: va.Array2[int], source: va.Array2[int], fail: bool = False) -> int:
    """Gives the sum of `source` as it is afterwards."""
    total = 0
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            target[i, j] += source[i, j]
            total += source[i, j]
    assert not fail
    return total


class Small(NamedTuple):
    flags: va.Array[bool]
    i8: va.Array[va.i8]
    u8: va.Array[va.u8]
    i16: va.Array[va.i16]
    u16: va.Array[va.u16]
    f16: va.Array[va.f16]


@va.task
async def last_to_first(
    small: Small, wide: tuple[va.Array[va.u32], va.Array[va.i64], va.Array[va.u64], va.Array[va.f64]]
) -> None:
    for i in va.static_range(6):
        small[i][0] = small[i][-1]
    for i in va.static_range(4):
        wide[i][0] = wide[i][-1]


@va.task
async def parts(a: va.Array2[int], lo: int, hi: int) -> tuple[va.Array2[int], va.Array2[int], va.Array[int]]:
    a[0, 0] = -1
    return a, a[lo:hi], a[1][lo:hi]


@va.task
async def mark_both(a: va.Array[int], b: va.Array[int]) -> va.Array[int]:
    a[0] += 1
    b[0] += 10
    return a.reshape(2, -1).reshape(-1)[1:]


@pytest.fixture(scope="module")
def ex():
    with va.Executor("simulator", 4) as executor:
        yield executor


@pytest.fixture(scope="module")
def vulkan_ex(needs_vulkan):
    with va.Executor(0) as executor:
        yield executor


@pytest.fixture(params=["ex", "vulkan_ex"])
def any_ex(request):
    return request.getfixturevalue(request.param)


def grid(rows=3, columns=4):
    return np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def unaligned():
    array = np.zeros(49, np.uint8)[1:].view(np.int32).reshape(3, 4)
    array[...] = grid()
    return array


def field_of_records():
    array = np.zeros((3, 4), [("tag", "u1"), ("value", "i4")])["value"]
    array[...] = grid()
    return array


LAYOUTS = {
    "plain": grid,
    "strided": lambda: grid(6, 12)[::2, 1::3],
    "reversed": lambda: grid()[::-1, ::-1],
    "Fortran": lambda: np.asfortranarray(grid()),
    "byte-swapped": lambda: grid().astype(">i4"),
    "unaligned": unaligned,
    "field": field_of_records,
    "subclass": lambda: grid().view(np.recarray),
    "one element": lambda: grid()[1::5, 2::5],
    "no rows": lambda: grid(0, 4),
    "no columns": lambda: grid()[:, :0],
}


@pytest.mark.parametrize("make", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_goes_in_and_comes_back(any_ex, make):
    target, source = make(), make()
    assert any_ex.run(add(target, source)) == make().sum()
    assert_array_equal(target, 2 * make())
    assert_array_equal(source, make())


@pytest.mark.parametrize("columns", [2047, 2049, 4097, 700_001])
def test_arrays_on_each_side_of_what_travels_with_a_dispatch(vulkan_ex, columns):
    target, source = grid(1, columns), np.ones((1, columns), np.int32)
    assert vulkan_ex.run(add(target, source)) == columns
    assert_array_equal(target, grid(1, columns) + 1)


def test_every_element_type_inside_tuples(ex):
    lasts = [True, -128, 255, -(2**15), 2**16 - 1, 0.5, 2**32 - 1, -(2**63), 2**64 - 1, 0.1]
    dtypes = ["?", "i1", "u1", ">i2", "u2", "f2", "u4", np.longlong, "u8", ">f8"]
    arrays = [np.array([0, 0, last], dtype) for last, dtype in zip(lasts, dtypes, strict=True)]
    assert ex.run(last_to_first(Small(*arrays[:6]), tuple(arrays[6:]))) is None
    assert [array.tolist() for array in arrays] == [[last, 0, last] for last in lasts]


class Scaling(NamedTuple):
    source: va.Array2[int]
    terms: tuple[int, va.f64]
    target: va.Array[int]


@va.task
async def scale(row: int, job: Scaling, negate: bool) -> float:
    for i in range(len(job.target)):
        job.target[i] = job.source[row, i] * job.terms[0]
    return float(-job.terms[1] if negate else job.terms[1])


def test_nested_tuples_are_encoded_directly_and_still_checked(ex, monkeypatch):
    source, target = ex.array(np.arange(6, dtype=np.int32).reshape(2, 3)), np.zeros(3, np.int32)
    ex.prepare(scale)
    with pytest.raises(TypeError, match=r"item terms of .*job.* must be a tuple"):
        ex.run(scale(0, Scaling(source, (1, 0.5, 2), target), False))
    with pytest.raises(OverflowError, match=r"item 0 of item terms of .*job"):
        ex.run(scale(0, Scaling(source, (2**31, 0.5), target), False))
    with pytest.raises(TypeError, match=r"item target of .*job.*scale"):
        ex.run(scale(0, Scaling(source, (1, 0.5), np.zeros(3, np.float32)), False))
    monkeypatch.delattr("vkasync.executor.marshal.encode_arguments")
    for each in (target, ex.array(target)):
        assert ex.run(scale(1, Scaling(source, (7, 0.25), each), True)) == -0.25
        assert np.asarray(each).tolist() == [21, 28, 35]


def test_gaps_in_a_strided_array_are_left_alone(ex):
    whole, expected = grid(), grid()
    ex.run(add(whole[:, ::2], whole[:, 1::2]))
    expected[:, ::2] += expected[:, 1::2]
    assert_array_equal(whole, expected)


def test_one_array_passed_twice_is_one_array(any_ex):
    for array in (grid(), np.asfortranarray(grid())):
        assert any_ex.run(add(array, read_only(array))) == 2 * grid().sum()
        assert_array_equal(array, 2 * grid())


def test_overlapping_views_are_refused_only_if_one_is_written(ex):
    array = grid(4, 4)
    for target, source in ((array[1:], array[:-1]), (array, array.T), (array, array.view(">i4"))):
        with pytest.raises(ValueError, match=r"`target`.* overlaps .*`source`"):
            ex.run(add(target, source))
    with pytest.raises(ValueError, match=r"elements of .*`target`.* overlap"):
        ex.run(add(as_strided(array, (3, 3), (4, 4)), grid()))
    assert_array_equal(array, grid(4, 4))
    assert ex.run(add(grid(), np.broadcast_to(np.int32(2), (3, 4)))) == 24


def test_a_read_only_array_is_refused_only_if_it_changes(ex):
    array = grid()
    assert ex.run(add(read_only(array), 0 * array)) == 0
    with pytest.raises(ValueError, match=r"`target`.* read-only"):
        ex.run(add(read_only(array), grid()))
    assert_array_equal(array, grid())


def test_a_write_to_a_read_only_array_leaves_the_others_unchanged(ex):
    a, b = np.zeros(2, np.int32), np.zeros(2, np.int32)
    for arguments in ((a, read_only(b)), (a, read_only(a)), (read_only(a), a)):
        with pytest.raises(ValueError, match="read-only"):
            ex.run(mark_both(*arguments))
        assert not a.any() and not b.any()


def test_only_written_arrays_are_read_back(ex, monkeypatch):
    sizes, read = [], Simulator.read

    def counted(device, memory, offset, into):
        if memory is not ex._backend.scheduler.mailboxes.all[0].outbox:
            sizes.append(into.nbytes)
        read(device, memory, offset, into)

    monkeypatch.setattr(Simulator, "read", counted)
    ex.run(add(grid(1, 2), grid(3, 4)))
    assert sizes == [8]


def test_a_failure_leaves_numpy_arguments_unchanged_and_device_arrays_written(any_ex):
    on_host, on_device = grid(), any_ex.array(grid())
    for target in (on_host, on_device):
        with pytest.raises(AssertionError):
            any_ex.run(add(target, grid(), fail=True))
    assert_array_equal(on_host, grid())
    assert_array_equal(on_device.numpy(), 2 * grid())


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (np.zeros((3, 4)), r"int32 .* not of float64; convert it with \.astype\(np\.int32\)"),
        (np.zeros((3, 4), np.uint32), "int32 .* not of uint32"),
        (np.zeros((3, 4), object), "not of object"),
        (np.zeros((3, 4), [("a", "i4")]), r"not of \(a: int32\)"),
        (np.zeros(3, np.int32), r"2 dimension.* not shape \(3,\)"),
        (np.ma.array(grid()), "not MaskedArray"),
        ([[1.5]], "holds float64"),
        (((1,),), "not tuple"),
        (None, "not NoneType"),
    ],
)
def test_the_wrong_kind_of_array(ex, wrong, message):
    with pytest.raises(TypeError, match=rf"`source` of add\(\) .*{message}"):
        ex.run(add(grid(), wrong))


def test_an_array_too_long_to_index(ex):
    with pytest.raises(OverflowError, match="elements at most"):
        ex.run(add(grid(), np.broadcast_to(np.int32(0), (2**16, 2**15))))


@pytest.mark.parametrize("layout", ["plain", "strided", "reversed", "Fortran", "byte-swapped"])
@pytest.mark.parametrize(("lo", "hi"), [(1, 3), (0, 1), (2, 2), (9, 9)])
def test_results_are_views_of_the_argument(ex, layout, lo, hi):
    array = LAYOUTS[layout]()
    whole, rows, cells = ex.run(parts(array, lo, hi))
    assert whole is array and array[0, 0] == -1
    array += 100
    assert_array_equal(rows, array[lo:hi])
    assert_array_equal(cells, array[1][lo:hi])


def test_a_result_from_a_device_array_is_a_view_on_the_device(ex):
    array = ex.array(grid(5, 4))
    whole, rows, cells = ex.run(parts(array[1:], 1, 3))
    array[2, 1] = 99
    assert whole.shape == (4, 4)
    assert rows.numpy().tolist() == [[8, 99, 10, 11], [12, 13, 14, 15]]
    assert cells.numpy().tolist() == [99, 10]


def test_a_reshaped_result_holds_what_the_task_wrote(ex):
    array = np.arange(8, dtype=np.int32)[::2]
    assert ex.run(mark_both(array, array)).tolist() == [2, 4, 6]
    assert array.tolist() == [11, 2, 4, 6]


def test_huge_arrays_get_code_that_adds_offsets_in_64_bits(monkeypatch):
    monkeypatch.setattr(programs, "_HUGE_BYTES", 100)
    with va.Executor("simulator", 4, seed=1) as ex:
        for rows, is_huge in ((2, False), (20, True)):
            target, source = (
                np.ones((rows, 3), np.int32),
                np.arange(3 * rows, dtype=np.int32).reshape(rows, 3),
            )
            assert ex.run(add(target, source)) == source.sum()
            assert_array_equal(target, source + 1)
            body = ex._intake.programs.get(add, programs.variant_of(add(target, source))).program.kernel.body
            own = [
                each
                for each in ir.walk(body)
                if getattr(each, "element", None) and each.span.file == __file__
            ]
            assert own and all((each.args[2] == ir.u32(0)) == is_huge for each in own)


@pytest.mark.parametrize(
    ("element", "feature"), [(va.u8, "storageBuffer8BitAccess"), (va.f16, "storageBuffer16BitAccess")]
)
def test_a_missing_feature_is_named(element, feature, needs_vulkan, monkeypatch):
    @va.task
    async def swap(a: va.Array[element]) -> None:
        a[0], a[1] = a[1], a[0]

    with va.Executor(0) as ex:
        physical = ex._connection.device._logical.physical
        monkeypatch.setitem(vars(physical), "features", frozenset())
        with pytest.raises(va.DeviceError, match=feature):
            ex.run(swap(np.zeros(2, va.dtype(element))))


@va.task
async def through_a_reshape(m: va.Array2[int]) -> int:
    m.reshape(-1)[1] = 99
    return m[0, 1]


@va.task
async def second_item(m: va.Array2[int]) -> int:
    return m.reshape(-1)[1]


def test_a_write_through_a_reshape_that_numpy_would_copy_is_refused(ex):
    whole = np.arange(24, dtype=np.int32).reshape(4, 6)
    for view in (whole.T, whole[:, :4], whole[::-1]):
        with pytest.raises(ValueError, match="ascontiguousarray"):
            ex.run(through_a_reshape(view))
        assert ex.run(second_item(view)) == view.reshape(-1)[1]
    assert ex.run(through_a_reshape(whole[:, ::2])) == whole[0, 2] == 99
