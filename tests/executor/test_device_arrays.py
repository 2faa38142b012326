"""Arrays that stay on the device, held against NumPy."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vkasync as va


@va.task
async def shift_into(target: va.Array[va.u8], source: va.Array[va.u8]) -> None:
    for i in range(len(target)):
        target[i] = source[i] + 1


@pytest.fixture(scope="module", params=["simulator", 0])
def ex(request):
    if request.param == 0:
        request.getfixturevalue("needs_vulkan")
    with va.Executor(request.param, 4 if request.param else None) as executor:
        yield executor


def cube():
    return np.arange(3 * 4 * 5, dtype=np.int16).reshape(3, 4, 5)


at = np.s_
KEYS = [
    *(at[...], at[:], at[()], at[1], at[-1], at[np.int8(1)], at[1:], at[-2:9], at[2:1], at[1, 2]),
    *(at[1, 1:3], at[1, ...], at[1:, :, :], at[2, 3, 1:4], at[-1, -1, -1], at[0, 1, 2, ...]),
]


def test_views_read_and_write_as_numpy_does(ex):
    for key in KEYS:
        array, expected = ex.array(cube()), cube()
        assert_array_equal(np.asarray(array[key]), expected[key], strict=True)
        for value in (7, -expected[key], np.asarray(expected[key], ">f8") + 1):
            array[key] = expected[key] = value
            assert_array_equal(array.numpy(), expected, err_msg=str(key))


def test_indices_that_are_refused(ex):
    array = ex.array(cube())
    unsupported = [at[::2], at[::-1], at[:, 1], at[..., 1], at[None], at[[0]], at[np.array([0])]]
    wrong = [at[3], at[-4], at[0, 4], at[0, 0, 0, 0], at[:, :, :, :], at[1.0], at[True], at[np.array(1.0)]]
    for key in unsupported + wrong:
        with pytest.raises(IndexError):
            array[key]
        with pytest.raises(IndexError):
            array[key] = 0
    with pytest.raises(ValueError, match="broadcast"):
        array[0] = np.zeros(3)
    assert_array_equal(array.numpy(), cube())


def test_creation(ex):
    for source in (cube().T, cube().astype(">i2"), cube()[:0], [True, False], ex.array(cube())):
        assert_array_equal(ex.array(source).numpy(), np.asarray(source))
    assert ex.array([1, 2], int).dtype == np.int32
    dtypes = [ex.zeros(3, each).dtype for each in (float, va.u8, "f8", bool)]
    assert dtypes == [np.float32, np.uint8, np.float64, np.bool_]
    ex.array(np.full(7, 255, np.uint8))  # leaves used memory behind
    assert_array_equal(ex.zeros(np.array([7, 1]), va.u8).numpy(), np.zeros((7, 1), np.uint8), strict=True)


@pytest.mark.parametrize(
    ("shape", "dtype", "error"),
    [
        (-1, float, ValueError),
        ((), float, ValueError),
        ((1,) * 5, float, ValueError),
        (2.0, float, TypeError),
        (2, complex, TypeError),
        (2**31, va.u8, OverflowError),
        (2**31 - 1, va.f64, MemoryError),
    ],
)
def test_arrays_that_cannot_be_made(ex, shape, dtype, error):
    with pytest.raises(error):
        ex.zeros(shape, dtype)


def test_python_protocols(ex):
    array = ex.array(cube())
    assert (len(array), array.shape, array.ndim, array.size, array.nbytes) == (3, (3, 4, 5), 3, 60, 120)
    assert [list(row) for row in array[0]] == cube()[0].tolist()
    assert (array == cube()).all() and (array != 0).sum() == 59
    assert not array[0, 0, :1] and array[0, 0, 1:2]
    twins, flat = [copy.copy(array), copy.deepcopy(array)], array.reshape(-1)
    flat[1:] = flat[:-1]
    assert array[0, 1, 0] == 4
    assert all((twin == cube()).all() for twin in twins)
    with pytest.raises(TypeError, match="pickle its"):
        pickle.dumps(array)


def test_tasks_share_overlapping_views_at_odd_offsets(ex):
    array = ex.zeros(7, va.u8)
    ex.run(shift_into(array[2:5], array[1:]))
    assert array.numpy().tolist() == [0, 0, 1, 2, 3, 0, 0]
    with pytest.raises(TypeError, match=r"not of float32; make it with dtype=np\.uint8"):
        ex.run(shift_into(array, ex.zeros(7)))


def test_memory_lives_as_long_as_any_view(ex):
    view = ex.array(cube())[1]
    storage = weakref.ref(view._storage)
    ex.zeros(cube().shape, np.int16)
    assert_array_equal(view.numpy(), cube()[1])
    del view
    assert storage() is None


def test_an_array_outlives_an_executor_that_was_dropped():
    array = va.Executor("simulator", 4).array(cube())
    gc.collect()
    assert_array_equal(array.numpy(), cube())


def test_an_array_of_another_executor_is_refused(ex):
    with (
        va.Executor("simulator", 4) as other,
        pytest.raises(ValueError, match=r"`source`.* another executor"),
    ):
        ex.run(shift_into(ex.zeros(1, va.u8), other.zeros(1, va.u8)))


def test_after_close(ex):
    with va.Executor("simulator" if ex.device.kind == "simulator" else 0) as other:
        array = other.zeros(3, va.u8)
    other.close()
    uses = [
        array.numpy,
        lambda: array[0],
        lambda: array.__setitem__(0, 1),
        lambda: other.zeros(1),
        lambda: other.array([1]),
        lambda: other.run(shift_into(array, array)),
    ]
    for use in uses:
        with pytest.raises(va.DeviceError, match="closed"):
            use()
    assert (array.shape, other.stats.dispatches, other.device) == ((3,), 0, ex.device)


PAIR = np.dtype([("x", np.int32), ("y", np.float32)])


@pytest.mark.parametrize(
    ("values", "dtype", "error"),
    [
        (np.ma.array([1, 2], np.int32, mask=[True, False]), np.int32, TypeError),
        ([np.ma.array([1, 2], mask=[True, False])], np.int32, TypeError),
        ([True, None], bool, TypeError),
        ([1.0, None], np.float32, TypeError),
        (np.array([2**40 + 5]), np.int32, OverflowError),
        ([np.int64(2**40)], np.int32, OverflowError),
        (np.array([-1], np.int8), np.uint32, OverflowError),
        (np.array([2**63], np.uint64), np.int64, OverflowError),
        (np.array([3e9]), np.int32, OverflowError),
        (np.array([np.nan]), np.int32, OverflowError),
        (np.array([1e39, np.inf]), np.float32, OverflowError),
        (np.array([70_000]), np.float16, OverflowError),
        (np.array([1j]), np.float32, TypeError),
        (np.array([(2**40, 0)], [("x", np.int64), ("y", np.float64)]), PAIR, OverflowError),
        (np.array([[2**40, 0]]), PAIR, OverflowError),
    ],
)
def test_what_would_be_lost_is_refused(ex, values, dtype, error):
    with pytest.raises(error):
        ex.array(values, dtype)
    with pytest.raises(error):
        ex.zeros((1, 2), dtype)[...] = values


def test_what_fits_is_converted(ex):
    assert ex.array(np.array([-(2**31), 2**31 - 1]), int).numpy().tolist() == [-(2**31), 2**31 - 1]
    assert ex.array([0, 2**64 - 1], np.uint64).numpy().tolist() == [0, 2**64 - 1]
    assert ex.array(np.array([-0.5, 255.9]), np.uint8).numpy().tolist() == [0, 255]
    assert ex.array(np.array([np.inf, 0.5]), float).numpy().tolist() == [np.inf, 0.5]


def test_a_write_to_a_field_of_an_element_is_not_lost(ex):
    pairs = ex.zeros(2, PAIR)
    for element in (pairs[0], next(iter(pairs))):
        with pytest.raises(ValueError, match="read-only"):
            element["x"] = 5
    pairs[0] = (5, pairs[0]["y"])
    assert pairs.numpy().tolist() == [(5, 0), (0, 0)]


def test_an_augmented_assignment_changes_the_array(ex):
    a = ex.array([[1, 2], [3, 4]], int)
    for row in a:
        row += np.ones(2, np.int32)
    a[1] *= 10
    a -= 1
    assert a.numpy().tolist() == [[1, 2], [39, 49]]
    with pytest.raises(TypeError):
        a /= 2
