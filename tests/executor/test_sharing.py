"""`a.torch()`. NumPy stands in for PyTorch, since it takes the same DLPack export."""

import gc
import subprocess
import sys

import numpy as np
import pytest

import vkasync as va

pytest.importorskip("numpy", "2.2.5", reason="older versions make what they take by DLPack read-only")


@va.task
async def running_sum(out: va.Array[int], values: va.Array[int]) -> None:
    for i in range(1, len(out)):
        out[i] = values[i - 1] + values[i]


def cpu_driver():
    found = [index for index, each in enumerate(va.devices()) if each.kind == "cpu"]
    return found[0] if found else pytest.skip("needs a CPU driver")


@pytest.fixture(params=["vulkan", "python"])
def ex(request):
    with va.Executor(cpu_driver() if request.param == "vulkan" else "python") as executor:
        yield executor


@pytest.fixture
def numpy_as_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", np)


def test_both_sides_see_each_others_writes(ex, numpy_as_torch):
    array = ex.zeros((2, 4), int)
    row = array[1].torch()
    row[:] = 1
    ex.run(running_sum(array[1], row))  # it adds up only if the two are one array
    assert row.tolist() == [1, 2, 3, 4]
    ex.run(running_sum(row[2:], array[1, :2]))
    assert array.numpy().tolist() == [[0, 0, 0, 0], [1, 2, 3, 3]]
    ex.run(running_sum(row[::2], np.full(2, 2, np.int32)))
    assert row.tolist() == [1, 2, 4, 3]
    with pytest.raises(ValueError, match="overlaps"):
        ex.run(running_sum(array[1, :2], row[::2]))
    assert ex.zeros((0, 3)).torch().shape == (0, 3)


@pytest.mark.parametrize("size", [5, 1 << 20])
def test_a_tensor_outlives_its_array_and_its_executor(ex, size, numpy_as_torch):
    tensor = ex.array(np.arange(size)).torch()[1:]
    gc.collect()
    others = [ex.zeros(size, va.i64) for _ in range(3)]
    ex.close()
    tensor += 1
    assert np.array_equal(tensor, np.arange(2, size + 1))
    with pytest.raises(va.DeviceError, match="closed"):
        others[0].torch()


def test_memory_goes_with_its_last_holder(numpy_as_torch):
    ex = va.Executor(cpu_driver())
    buffers = ex._connection.device._buffers
    address = ex.zeros(1 << 20).torch().ctypes.data
    tensor, _unshared = ex.zeros(1 << 20).torch(), ex.zeros(1 << 21)
    assert tensor.ctypes.data == address
    ex.close()
    assert len(buffers.live) == 1
    del tensor
    assert not buffers.live


def test_a_tensor_can_be_used_while_the_process_exits():
    script = f"""
import atexit, sys, numpy
atexit.register(lambda: print(tensor.sum()))
import vkasync
sys.modules["torch"] = numpy
tensor = vkasync.Executor({cpu_driver()}).array(numpy.ones(1 << 20, int)).torch()
"""
    # With buffering, the validation layer's greeting would come out last.
    done = subprocess.run([sys.executable, "-u", "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split()[-1] == str(1 << 20)


def test_what_cannot_be_shared_is_not_copied(ex):
    with pytest.raises(BufferError, match="structured"):
        ex.zeros(2, va.vec2).torch()
    with va.Executor("simulator", 4) as simulator, pytest.raises(BufferError, match="cannot share"):
        simulator.zeros(2).torch()


def test_with_pytorch_itself(ex):
    torch = pytest.importorskip("torch")
    tensor = ex.zeros(4, int).torch().add_(1)
    ex.run(running_sum(tensor, tensor))
    for dtype in ("bool", "uint8", "int64", "float16", "bfloat16", "float64"):
        assert ex.zeros((2, 3), dtype)[1].torch().dtype == getattr(torch, dtype)
    assert ex.array(torch.ones(2, 2, dtype=torch.bfloat16).T).torch().tolist() == [[1, 1], [1, 1]]
    ex.close()
    assert (tensor * 2).tolist() == [2, 4, 6, 8]
