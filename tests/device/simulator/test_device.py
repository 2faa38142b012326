"""The simulator keeps the promises of the `Device` interface."""

import _thread
import os
import threading

import numpy as np
import pytest

from tests.device.simulator.kernels import Builder
from vkasync.device.interface import Patch, Region
from vkasync.device.simulator import Simulator
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Type
from vkasync.lang.errors import DeviceError


def contents(device, memory):
    data = bytearray(memory.nbytes)
    device.read(memory, 0, memoryview(data))
    return bytes(data)


@pytest.mark.parametrize("width", [2, 24, 256])
def test_other_widths_are_refused(width):
    with pytest.raises(DeviceError, match="4, 8, 16, 32, 64, 128"):
        Simulator(width, None)


@pytest.mark.parametrize("nbytes", [7, 100_001])
def test_write_read_and_clear(nbytes):
    device = Simulator(4, None)
    memory = device.allocate(nbytes)
    device.write(memory, 1, memoryview(b"ab\0"))
    data = contents(device, memory)
    assert data[1:4] == b"ab\0" and data.count(0) == 1
    device.clear(memory)
    assert contents(device, memory) == bytes(nbytes)
    with pytest.raises(DeviceError, match="out of range"):
        device.write(memory, nbytes - 1, memoryview(b"ab"))


def test_a_dispatch_clears_then_patches_then_fetches():
    device = Simulator(4, None)
    memory = device.allocate(16)
    device.write(memory, 0, memoryview(np.full((2, 2), 9, np.uint32)))
    fetched = device.dispatch(
        device.build(ir.Kernel([], 4)),
        1,
        [],
        clear=[Region(memory, 4, 8)],
        patches=[Patch(memory, 8, np.uint32(5).tobytes())],
        fetch=Region(memory, 4, 12),
    )
    assert np.frombuffer(fetched, np.uint32).tolist() == [0, 5, 9]


def test_the_heap_is_finite_and_freeing_gives_it_back():
    device = Simulator(4, None)
    for _ in range(100):  # which would take minutes if the pages were touched
        memory = device.allocate(device.traits.memory_bytes)
        device.clear(memory)
        with pytest.raises(MemoryError):
            device.allocate(1)
        memory.free()
        memory.free()


def test_a_seed_lays_some_allocations_across_a_carry():
    device = Simulator(4, 0)
    addresses = [device.allocate(4096).address for _ in range(20)]
    assert all(address % 16 == 0 for address in addresses)
    assert {address >> 32 == address + 4095 >> 32 for address in addresses} == {False, True}


def test_kernels_that_do_not_fit_are_refused():
    k = Builder()
    k.load(ir.Buffer("huge", Type.U32, 1 << 20, shared=True), 0)
    with pytest.raises(DeviceError, match="shared memory"):
        k.run()
    with pytest.raises(DeviceError, match="width 12"):
        Simulator(4, None).build(ir.Kernel([], 12))


def test_a_kernel_that_was_changed_is_translated_again():
    device = Simulator(4, None)
    memory = device.allocate(4)
    k = Builder()
    k.access(Op.ATOMIC_STORE, (memory.address & 0xFFFFFFFF, memory.address >> 32), 0, 1)
    kernel, store = ir.Kernel(k.body, 4), k.body[-1]
    for value in (1, 1, 2):
        store.args = (*store.args[:3], ir.u32(value))
        assert device.dispatch(device.build(kernel), 1, [], fetch=Region(memory, 0, 4))[0] == value


def test_use_after_free_or_close():
    device = Simulator(4, None)
    memory, freed, pipeline = device.allocate(4), device.allocate(4), device.build(ir.Kernel([], 4))
    freed.free()
    pipeline.free()
    with pytest.raises(DeviceError, match="memory was freed"):
        device.clear(freed)
    with pytest.raises(DeviceError, match="pipeline was freed"):
        device.dispatch(pipeline, 1, [], fetch=Region(memory, 0, 4))
    device.close()
    memory.free()
    for call in (
        lambda: device.allocate(4),
        lambda: device.clear(memory),
        lambda: Builder().run(device=device),
    ):
        with pytest.raises(DeviceError, match="closed"):
            call()


def test_use_in_another_process(monkeypatch):
    device = Simulator(4, None)
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(DeviceError, match="fork"):
        device.allocate(4)


def test_an_interrupt_ends_a_dispatch_and_the_device_goes_on():
    device = Simulator(4, None)
    endless, finite = Builder(), Builder()
    with endless.loop():
        endless.op(Op.ADD, endless.lane, 1)
    finite.store(0, finite.lane, finite.lane)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, _thread.interrupt_main).start()
        endless.run(device=device)
    assert finite.run(4, device=device)[0].tolist() == [0, 1, 2, 3]
