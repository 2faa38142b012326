"""Arrays of other libraries, which these tests stand in for with wrappers that speak only DLPack."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import vkasync as va
from vkasync.executor.interop import dlpack

pytest.importorskip("numpy", "2.1", reason="the producers here need NumPy's DLPack 1.0")


class Legacy:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Current(Legacy):
    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldTensor(Legacy):
    """As PyTorch's and CuPy's were before DLPack 1.0."""

    __module__ = "torch.tensors"


class Copying(Legacy):
    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options, copy=True)


def versioned(capsule):
    return dlpack._Versioned.from_address(dlpack._pointer_in(capsule, b"dltensor_versioned"))


def altered(array, **fields):
    capsule = array.__dlpack__(max_version=(1, 0))
    for name, value in fields.items():
        setattr(versioned(capsule).tensor, name, value)
    return capsule


class Remote(Legacy):
    """Says that it is in ROCm's memory."""

    def __dlpack__(self, *, max_version=None, dl_device=None):
        if dl_device == (1, 0):
            return self.array.copy().__dlpack__()
        return altered(self.array, device=(ctypes.c_int32 * 2)(10, 0))

    def __setitem__(self, key, values):
        self.array[key] = values


class OldRemote(Remote):
    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__()
        if "dl_device" not in options:
            dlpack._Tensor.from_address(dlpack._pointer_in(capsule, b"dltensor")).device[0] = 10
        return capsule


class Stuck(Remote):
    """Ignores the request for a copy on the host."""

    def __dlpack__(self, **options):
        return super().__dlpack__()


@va.task
async def add_into(total: va.Array2[int], part: va.Array2[int]) -> int:
    for i in range(len(total)):
        for j in range(total.shape[1]):
            total[i, j] += part[i, j]
    return part[-1, -1]


@pytest.fixture(scope="module")
def ex():
    with va.Executor() as executor:
        yield executor


def grid():
    return np.arange(12, dtype=np.int32).reshape(3, 4)


@pytest.mark.parametrize("wrap", [OldTensor, Current, Remote])
def test_arguments_are_read_and_written(ex, wrap):
    total, expected = grid(), grid()
    expected[::-1, ::2] += grid().T[:3, :2]
    assert ex.run(add_into(wrap(total[::-1, ::2]), wrap(grid().T[:3, :2]))) == 6
    assert total.tolist() == expected.tolist()
    assert ex.array(wrap(grid().T), va.f32).numpy().tolist() == grid().T.tolist()


@pytest.mark.parametrize("wrap", [OldTensor, Remote])
def test_one_array_is_one_array_and_overlaps_are_refused(ex, wrap):
    both = grid()
    assert ex.run(add_into(wrap(both), wrap(both))) == 22
    with pytest.raises(ValueError, match="overlaps"):
        ex.run(add_into(wrap(both[1:]), wrap(both[:2])))


def test_read_only_is_respected(ex):
    frozen = grid()
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        ex.run(add_into(Current(frozen), grid()))


@pytest.mark.parametrize(
    ("wrap", "reason"), [(Legacy, "does not say"), (OldRemote, "does not say"), (Copying, "only as a copy")]
)
def test_what_may_not_be_writable_is_only_read(ex, wrap, reason):
    total = grid()
    assert ex.run(add_into(total, wrap(grid()))) == 11
    with pytest.raises(ValueError, match=f"`total`.*{reason}"):
        ex.run(add_into(wrap(total), grid()))
    assert total.tolist() == (2 * grid()).tolist()


def test_a_jax_array_is_never_changed(ex):
    array = pytest.importorskip("jax.numpy").asarray(grid())
    assert ex.run(add_into(grid(), array)) == 11
    with pytest.raises(ValueError, match="read-only"):
        ex.run(add_into(array, grid()))
    assert array.tolist() == grid().tolist()


def test_a_pytorch_tensor_is_written(ex):
    tensor = pytest.importorskip("torch").asarray(grid())
    ex.run(add_into(tensor.T, grid().T))
    assert tensor.tolist() == (2 * grid()).tolist()


def test_memory_that_stays_on_another_device_is_never_read(ex):
    with pytest.raises(TypeError, match="cannot copy itself"):
        ex.array(Stuck(grid()))


def test_wrong_types_are_named(ex):
    with pytest.raises(TypeError, match=r"int32.*not of float64"):
        ex.run(add_into(Legacy(np.ones((2, 2))), grid()))
    with pytest.raises(TypeError, match="complex64"):
        ex.array(Current(np.ones(2, np.complex64)))


def test_bfloat16_goes_both_ways(ex):
    array = ex.array(Current(ex.array([1.5, -(2.0**100)], va.bf16)))
    assert (array.dtype.name, array.numpy().tolist()) == ("bfloat16", [1.5, -(2.0**100)])


def test_a_view_holds_the_memory_only_while_it_lives():
    source = grid().copy()
    alive, view = weakref.ref(source), dlpack.Borrowed(Legacy(source)).on_host()
    del source
    assert alive() is not None and view.sum() == 66
    del view
    gc.collect()
    assert alive() is None


def test_a_device_array_exports_a_copy(ex):
    array = ex.array(grid())
    assert np.from_dlpack(array[1:]).tolist() == grid()[1:].tolist()
    capsule = array.__dlpack__(max_version=(1, 0))
    assert versioned(capsule).flags == 2  # it says that it is a copy
    with pytest.raises(BufferError, match="copy"):
        array.__dlpack__(copy=False)
