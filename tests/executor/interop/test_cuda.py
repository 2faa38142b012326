"""CUDA arrays. Without an NVIDIA GPU, a stand-in for CUDA works on a CPU driver's memory."""

import asyncio
import ctypes
import gc
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import vkasync as va
from vkasync.device.vulkan.api import ffi
from vkasync.device.vulkan.buffers import Buffers
from vkasync.executor.interop import dlpack


class StandIn:
    """Work that is `queued` happens only when something waits for it."""

    ordinal, stream = 0, 7

    def __init__(self):
        self.queued = []
        self.is_ordered = False  # its stream has been made to wait for that work

    def wait(self, stream=None):
        while self.queued and (stream is None or self.is_ordered):
            self.queued.pop(0)()
        self.is_ordered = False

    def holds(self, address):
        return True

    def gather(self, array, *targets):
        for target in targets:
            packed(target, array)[...] = np.asarray(array)

    def scatter_changes(self, array, before, after):
        changed = packed(before, array) != packed(after, array)
        np.asarray(array)[changed] = packed(after, array)[changed]

    def mark_changes(self, array, before, after, word):
        ctypes.c_uint32.from_address(word).value = (
            (packed(before, array) != packed(after, array)).any().item()
        )


def packed(address, like):
    data = (ctypes.c_char * like.nbytes).from_address(address)
    return np.frombuffer(data, like.dtype).reshape(like.shape)


class Pretended:
    """It has no way to copy itself to the host."""

    __module__ = "cupy"

    def __init__(self, array):
        self.array = array

    def __getitem__(self, key):
        return Pretended(self.array[key])

    @property
    def T(self):
        return Pretended(self.array.T)

    def __dlpack__(self, **options):
        self.cuda.is_ordered = options.get("stream") == self.cuda.stream
        return dlpack.Export(self.array, is_copy=False, device=(dlpack.CUDA, 0)).__dlpack__(**options)

    def __dlpack_device__(self):
        return dlpack.CUDA, 0


class ByInterface:
    def __init__(self, array, *, is_read_only=False):
        own = (
            array.array.__array_interface__
            if isinstance(array, Pretended)
            else array.__cuda_array_interface__
        )
        self.array, self.__cuda_array_interface__ = array, {**own, "data": (own["data"][0], is_read_only)}


def on_a_gpu(library):
    if not any(each.vendor == "NVIDIA" for each in va.devices()):
        pytest.skip("needs an NVIDIA GPU")
    return pytest.importorskip(library), va.Executor("NVIDIA")


def pretend(monkeypatch):
    ex, cuda = va.Executor(), StandIn()
    if ex.device.kind != "cpu":
        pytest.skip("needs a CPU driver")

    def in_cuda(buffers, buffer, cuda):
        return int(ffi.cast("size_t", buffers.in_place(buffer, 0, reading=True)))

    def view(array):
        described = SimpleNamespace(__array_interface__=array.__cuda_array_interface__, array=array)
        return Pretended(np.asarray(described))

    device = ex._connection.device
    monkeypatch.setattr(Pretended, "cuda", cuda, raising=False)
    monkeypatch.setattr(Buffers, "in_cuda", in_cuda)
    monkeypatch.setattr(device, "require_cuda", lambda: cuda)
    monkeypatch.setattr(device._logical.physical, "cuda_uuid", b"pretended")
    return SimpleNamespace(
        ex=ex,
        put=lambda values: Pretended(values.copy()),
        get=lambda array: array.array,
        view=view,
        fill_later=lambda array, value: cuda.queued.append(lambda: array.array.fill(value)),
    )


@pytest.fixture(params=["pretended", "torch", "cupy"])
def lib(request, monkeypatch):
    if request.param == "pretended":
        found = pretend(monkeypatch)
    elif request.param == "torch":
        torch, ex = on_a_gpu("torch")
        found = SimpleNamespace(
            ex=ex,
            put=lambda values: torch.from_numpy(values).cuda(),
            get=lambda tensor: tensor.cpu().numpy(),
            view=va.DeviceArray.torch,
            fill_later=lambda tensor, value: (torch.cuda._sleep(50_000_000), tensor.fill_(value)),
        )
    else:
        cupy, ex = on_a_gpu("cupy")
        delay = cupy.RawKernel(
            'extern "C" __global__ void f() { long long t = clock64(); while (clock64() - t < 50000000); }',
            "f",
        )
        found = SimpleNamespace(
            ex=ex,
            put=cupy.asarray,
            get=cupy.asnumpy,
            view=cupy.asarray,
            fill_later=lambda array, value: (delay((1,), (1,), ()), array.fill(value)),
        )
    with found.ex:
        yield found


@pytest.fixture
def gpu():
    torch, ex = on_a_gpu("torch")
    with ex:
        yield torch, ex


@va.task
async def add_into(total: va.Array2[int], part: va.Array2[int]) -> va.Array[int]:
    for i in range(len(total)):
        for j in range(total.shape[1]):
            total[i, j] += part[i, j]
    if part[0, 0] < 0:
        raise ValueError("negative")
    return total[-1]


@va.task
async def increment(values: va.Array[int]) -> None:
    async def one(i: int) -> None:
        values[i] += 1

    await va.each(one(i) for i in range(len(values)))


def grid():
    return np.arange(1, 13, dtype=np.int32).reshape(3, 4)


def test_strided_arguments_are_read_and_written(lib):
    total, expected = lib.put(grid()), grid()
    expected[:, ::2] += grid().T[:3, :2]
    assert lib.ex.run(add_into(total[:, ::2], lib.put(grid()).T[:3, :2])).tolist() == [12, 18]
    assert lib.get(total).tolist() == expected.tolist()
    lib.ex.run(increment(total[0, :0]))
    if not hasattr(total, "flip"):  # PyTorch has no negative strides
        assert lib.ex.array(total[::-1, ::-2]).numpy().tolist() == expected[::-1, ::-2].tolist()
    lib.ex.map(increment, [total[row] for row in range(3)])
    assert lib.get(total).tolist() == (expected + 1).tolist()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "float32", "int64"])
def test_arrays_of_every_width_and_rank_are_copied(lib, dtype):
    values = np.random.default_rng(0).integers(0, 100, (3, 50, 4, 7)).astype(dtype)
    source = lib.put(values)
    for key in (..., np.s_[1:, ::3, :, 2:], np.s_[1, :, 2], np.s_[2, :, 1, 1], np.s_[:0]):
        assert np.array_equal(lib.ex.array(source[key]).numpy(), values[key])
    array = lib.ex.zeros((2, 7, 4), dtype)
    array[1] = source[0, 0].T
    assert np.array_equal(array.numpy(), [np.zeros((7, 4)), values[0, 0].T])


def test_one_array_is_one_array_and_overlaps_are_refused(lib):
    both = lib.put(grid())
    lib.ex.run(add_into(both, both))
    with pytest.raises(ValueError, match="overlaps"):
        lib.ex.run(add_into(both[1:], both[:2]))
    assert lib.get(both).tolist() == (2 * grid()).tolist()


def test_a_failed_run_leaves_a_copied_argument_unchanged(lib):
    total = lib.put(grid())
    with pytest.raises(ValueError, match="negative"):
        lib.ex.run(add_into(total, -grid()))
    assert lib.get(total).tolist() == grid().tolist()


def test_only_what_the_task_changed_goes_back(lib):
    @va.task
    async def set_first(values: va.Array[int], go: va.Channel[int]) -> None:
        values[0] = await go.recv()

    values, go = lib.put(np.zeros(3, np.int32)), lib.ex.channel(int, 1)
    future = lib.ex.submit(set_first(values, go))
    lib.fill_later(values, 5)
    lib.ex.array(values)
    go.put(9)
    future.result()
    assert lib.get(values).tolist() == [9, 5, 5]


def test_the_cuda_array_interface_is_enough_and_may_forbid_writing(lib):
    total = lib.put(grid())
    lib.ex.run(add_into(ByInterface(total), ByInterface(lib.put(grid()), is_read_only=True)))
    lib.ex.run(add_into(ByInterface(total, is_read_only=True), 0 * grid()))
    with pytest.raises(ValueError, match=r"`total`.*read-only"):
        lib.ex.run(add_into(ByInterface(total, is_read_only=True), grid()))
    assert lib.get(total).tolist() == (2 * grid()).tolist()


def test_shared_memory_is_used_in_place(lib):
    array = lib.ex.array(grid())
    view = lib.view(array)
    with pytest.raises(ValueError, match="negative"):
        lib.ex.run(add_into(view[1:], -grid()[:2]))
    assert array.numpy()[1:].tolist() == lib.get(view)[1:].tolist() == [[4] * 4] * 2
    assert isinstance(lib.ex.run(add_into(view, array)), va.DeviceArray)
    with pytest.raises(ValueError, match="overlaps"):
        lib.ex.run(add_into(array[:1], view[:, ::2].T))


def test_earlier_work_is_waited_for(lib):
    array, own = lib.ex.zeros(4, int), lib.put(np.zeros(4, np.int32))
    view = lib.view(array)
    lib.ex.prepare(increment)
    for value, (target, argument) in enumerate(
        [(own, own), (view, view), (view, array), (own, ByInterface(own))] * 2
    ):
        lib.fill_later(target, 10 * value)
        lib.ex.run(increment(argument))
        assert lib.get(target).tolist() == [10 * value + 1] * 4
    lib.fill_later(view, -1)
    assert array.numpy().tolist() == [-1] * 4


def test_a_running_task_sees_work_from_before_a_message_or_a_reply(lib):
    @va.host
    def fill(value: int) -> None:
        lib.fill_later(view, value)

    @va.task
    async def read_twice(values: va.Array[int], go: va.Channel[int]) -> tuple[int, int]:
        await go.recv()
        first = values[0]
        await fill(2)
        return first, values[0]

    view, go = lib.view(lib.ex.zeros(4, int)), lib.ex.channel(int, 1)
    future = lib.ex.submit(read_twice(view, go))
    lib.fill_later(view, 1)
    go.put(0)
    assert future.result() == (1, 2)


def test_memory_is_not_reused_while_a_kernel_may_write_it(lib):
    view = lib.view(lib.ex.zeros(100, int))
    if isinstance(view, Pretended):  # its queued work must not hold the array
        lib.fill_later(Pretended(packed(view.array.ctypes.data, view.array)), 3)
    else:
        lib.fill_later(view, 3)
    del view
    fresh = lib.ex.zeros(100, int)
    lib.ex.array(lib.put(grid()))
    assert not fresh.numpy().any()


def test_a_view_outlives_its_executor(lib):
    buffers, view = lib.ex._connection.device._buffers, lib.view(lib.ex.array(grid()))
    lib.ex.close()
    assert lib.get(view).tolist() == grid().tolist()
    del view
    gc.collect()
    assert not buffers.live


def test_a_coroutine_reads_its_arguments_before_the_task_is_compiled(lib):
    @va.task
    async def copy(source: va.Array[int], target: va.Array[int], shared: va.Array[int]) -> None:
        target[0] = shared[0] = source[0]

    async def main():
        future = lib.ex.submit(copy(source, target, shared))
        lib.fill_later(source, 0)
        await future

    source, target, shared = lib.put(grid())[1], lib.put(grid())[0], lib.view(lib.ex.zeros(1, int))
    asyncio.run(main())
    assert (lib.get(target).tolist(), lib.get(shared).tolist()) == ([5, 2, 3, 4], [5])


def test_without_cuda_nothing_pretends_to_share():
    with va.Executor("python") as ex:
        assert not hasattr(ex.zeros(1), "__cuda_array_interface__")
        with pytest.raises(BufferError, match="NVIDIA"), ex.torch_memory():
            pass


def test_pytorch_allocates_from_the_executors_memory(gpu):
    torch, ex = gpu
    with ex.torch_memory(), ex.torch_memory():
        total = torch.ones((3, 4), dtype=torch.int32, device="cuda") * 2
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(1 << 40, device="cuda")
    with pytest.raises(ValueError, match="negative"):
        ex.run(add_into(total, -grid()))
    assert total.tolist() == (2 - grid()).tolist()  # so it was used in place
    last = ex.run(add_into(total, grid()))
    with pytest.raises(ValueError, match="overlaps"):
        ex.run(add_into(total, total.T))
    buffers = ex._connection.device._buffers
    with ex.torch_memory():
        ex.close()
    assert (total + 1).tolist() == [[3] * 4] * 3
    del total
    gc.collect()
    torch.cuda.empty_cache()
    assert last.tolist() == [2] * 4
    assert not buffers.live


def test_a_tensor_that_is_negated_lazily_is_refused(gpu):
    torch, ex = gpu
    with pytest.raises(BufferError, match="resolve_neg"):
        ex.array(torch.tensor([1j], device="cuda").conj().imag)


def test_threads_share_pytorchs_pool(gpu):
    torch, ex = gpu
    sums = []

    def work():
        with ex.torch_memory(), torch.cuda.stream(torch.cuda.Stream()):
            for size in range(1, 20):
                ex.submit(increment(torch.zeros(size << 16, dtype=torch.int32, device="cuda")))
                ex.run(increment(values := torch.zeros(size << 18, dtype=torch.int32, device="cuda")))
                sums.append(values.sum().item() >> 18)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert sorted(sums) == sorted([*range(1, 20)] * 3)


@pytest.mark.parametrize("origin", ["torch", "pool", "array"])
def test_turns_on_a_side_stream_need_no_synchronising(gpu, origin):
    torch, ex = gpu

    def own():
        return torch.zeros(1 << 18, dtype=torch.int32, device="cuda")

    with torch.cuda.stream(torch.cuda.Stream()):
        with ex.torch_memory():
            pooled = own()
        tensor = {"torch": own(), "pool": pooled, "array": ex.zeros(1 << 18, int).torch()}[origin]
        for _ in range(100):
            torch.cuda._sleep(1_000_000)
            tensor.mul_(3).remainder_(1009)
            ex.run(increment(tensor))
        expected = 0
        for _ in range(100):
            expected = expected * 3 % 1009 + 1
        assert tensor.unique().tolist() == [expected]


def test_a_jax_array_on_the_gpu_is_never_changed(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax, ex = on_a_gpu("jax.numpy")
    array, total = jax.asarray(grid()), grid()
    with ex:
        ex.run(add_into(total, array))
        with pytest.raises(ValueError, match="read-only"):
            ex.run(add_into(array, grid()))
    assert (array.tolist(), total.tolist()) == (grid().tolist(), (2 * grid()).tolist())


def test_the_process_ends_cleanly_with_shared_tensors(gpu):
    script = """
import torch, vkasync
ex = vkasync.Executor("NVIDIA")
with ex.torch_memory():
    pooled = torch.ones(5, device="cuda")
shared = ex.zeros(5).torch()
print((pooled + shared).sum().item())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "5.0\n", "")
