"""Dispatches on the Vulkan device, and how it behaves when something goes wrong around them."""

import struct
import time
from unittest.mock import Mock

import numpy as np
import pytest

from tests.hand_built import counting_kernel, download, run_python, upload, words
from vkasync.device.interface import Patch, Region
from vkasync.device.selection import open_device
from vkasync.ir.nodes import Buffer, Const, Instr, Kernel, Op, Type, Var, u32
from vkasync.lang.errors import DeviceError
from vkasync.spirv_gen import Feature


class Counter:
    """A device of its own, with a pipeline that adds to a word."""

    def __init__(self):
        self.device = open_device(0, None)
        self.pipeline = self.device.build(counting_kernel(self.device.width))
        self.memory = upload(self.device, np.uint32([0, 1, 2, 3]))

    def add(self, amount, workgroups=1, **extras):
        parameters, fetch = [*words(self.memory), amount], Region(self.memory, 0, 16)
        return struct.unpack(
            "4I", self.device.dispatch(self.pipeline, workgroups, parameters, fetch=fetch, **extras)
        )


@pytest.fixture
def counter(needs_vulkan):
    counter = Counter()
    yield counter
    counter.device.close()


@pytest.fixture
def intercept(needs_vulkan, monkeypatch):
    """Replaces the next call of one of the queue's Vulkan functions with `replacement(real_call)`."""
    from vkasync.device.vulkan import api, queue

    replacements = {}

    class Library:
        def __getattr__(self, name):
            real = getattr(api.lib, name)
            replacement = replacements.pop(name, None)
            return (lambda *args: replacement(lambda: real(*args))) if replacement else real

    monkeypatch.setattr(queue, "lib", Library())
    return replacements.__setitem__


@pytest.mark.parametrize("poll_seconds", [0, 1e-5, 1], ids=["sleeping", "both", "polling"])
def test_a_dispatch_clears_then_patches_then_runs_then_fetches(counter, poll_seconds):
    counter.device._queue.poll_seconds = poll_seconds
    memory, lanes = counter.memory, 5 * counter.device.width
    patches = [Patch(memory, 0, struct.pack("I", value)) for value in (7, 100)] + [Patch(memory, 4, b"")]
    clear = [Region(memory, 0, 12), Region(memory, 16, 0)]
    assert counter.add(2, 5, clear=clear, patches=patches) == (100 + 2 * lanes, 0, 0, 3)
    assert counter.add(1, 5) == (100 + 3 * lanes, 0, 0, 3)


def test_a_stream_records_repeated_commands_once(counter, intercept):
    stream, parameters = counter.device.streams[0], [*words(counter.memory), 1]
    stream.launch(counter.pipeline, 1, parameters, (), Mock())
    intercept("vkBeginCommandBuffer", lambda real_call: pytest.fail("it recorded them again"))
    stream.launch(counter.pipeline, 1, parameters, (), Mock())
    stream.finish()
    intercept("vkBeginCommandBuffer", lambda real_call: real_call())
    assert stream.has_ended() and counter.add(0)[0] == 2 * counter.device.width


def test_a_dispatch_does_not_use_freed_memory(counter):
    counter.add(1)
    counter.memory.free()
    with pytest.raises(DeviceError, match="freed"):
        counter.add(1)


def test_a_dispatch_does_not_use_an_outgrown_staging_buffer(counter, monkeypatch):
    device = counter.device
    large = device.allocate(4 << 20)
    counter.add(1)
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(device._buffers, "in_place", lambda *_, **__: None)
        patched.setattr(device._queue, "begin", Mock(side_effect=KeyboardInterrupt))
        device.write(large, 0, memoryview(bytes(4 << 20)))
    assert counter.add(1)[0] == 2 * device.width


def test_many_large_patches(counter):
    device, size = counter.device, 64 << 10
    memory = device.allocate(5 * size)
    for base in (1, 7):
        patches = [Patch(memory, part * size, bytes([base + part]) * size) for part in range(5)]
        fetch = Region(memory, 4 * size - 4, 8)
        got = device.dispatch(counter.pipeline, 1, [*words(counter.memory), 0], patches=patches, fetch=fetch)
        assert got == bytes([base + 3] * 4 + [base + 4] * 4)


def test_the_largest_patch_and_fetch(counter):
    device, data = counter.device, bytes(range(256)) * 256
    memory = device.allocate(len(data) + 8)
    extras = {"patches": [Patch(memory, 8, data)], "fetch": Region(memory, 8, len(data))}
    assert device.dispatch(counter.pipeline, 1, [*words(counter.memory), *[0] * 30], **extras) == data


def test_bad_dispatches_leave_the_device_usable(counter):
    with pytest.raises(ValueError, match="whole words"):
        counter.add(1, clear=[Region(counter.memory, 4, 4), Region(counter.memory, 2, 4)])
    with pytest.raises(DeviceError, match="workgroups"):
        counter.add(1, 2**32)
    with pytest.raises(OverflowError):
        counter.add(-1)
    assert counter.add(0) == (0, 1, 2, 3)


@pytest.mark.parametrize("moment", ["vkQueueSubmit", "vkWaitForFences", "vkResetFences"])
def test_an_interrupt_waits_for_the_device(counter, intercept, moment):
    def interrupted(call):
        call()
        raise KeyboardInterrupt

    waits = []
    counter.device._queue.poll_seconds = 0
    intercept(moment, interrupted)
    intercept("vkQueueWaitIdle", lambda call: waits.append(call()) or 0)
    with pytest.raises(KeyboardInterrupt):
        counter.add(1, 1000)
    assert waits == [0]
    assert counter.add(1)[0] == 1001 * counter.device.width


def test_a_lost_device_stays_lost(counter, intercept):
    counter.device._queue.poll_seconds = 0
    intercept("vkWaitForFences", lambda call: call() or -4)
    for use in (lambda: counter.add(1), lambda: counter.add(1), lambda: counter.device.allocate(4)):
        with pytest.raises(DeviceError, match=r"lost \(VK_ERROR_DEVICE_LOST\)"):
            use()


def test_a_finalizer_may_free_or_close_in_the_middle_of_a_call(counter, intercept):
    def finalize(call):
        result = call()
        counter.memory.free()
        counter.pipeline.free()
        counter.device.close()
        return result

    intercept("vkQueueSubmit", finalize)
    assert counter.add(1, 100)[0] == 100 * counter.device.width
    assert not counter.device._buffers.live


def test_use_after_close(counter):
    device = counter.device
    device.close()
    device.close()
    counter.memory.free()
    for use in (lambda: counter.add(1), lambda: device.allocate(4), lambda: download(device, counter.memory)):
        with pytest.raises(DeviceError, match="closed"):
            use()


def test_use_after_fork(needs_vulkan):
    output = run_python("""
        import os
        from vkasync.lang.errors import DeviceError
        from vkasync.device.selection import list_devices, open_device

        device = open_device(0, None)
        memory = device.allocate(4)
        if os.fork() == 0:
            for use in (lambda: device.clear(memory), lambda: open_device(None, None), list_devices):
                try:
                    use()
                except DeviceError as error:
                    print(error, flush=True)
            memory.free()
            device.close()
            print(open_device("simulator", None).info.kind, flush=True)
            os._exit(0)
        print("child:", os.wait()[1])
        device.clear(memory)
    """)
    assert output.count("does not survive fork") == 3
    assert output.endswith("simulator\nchild: 0\n")


def test_missing_features_are_named(counter, monkeypatch):
    device = counter.device
    monkeypatch.setattr(device._logical.physical, "features", frozenset({Feature.INT64}))
    wide = Instr(Op.STORE, None, (u32(0), u32(0), u32(0), Const(Type.F64, 1.0)), element=Type.F64)
    with pytest.raises(DeviceError, match=r"needs 64-bit floats \(shaderFloat64\).*offers 64-bit integers"):
        device.build(Kernel([wide], device.width))
    huge = Buffer("huge", Type.U32, device.traits.shared_bytes // 4 + 1, shared=True)
    with pytest.raises(DeviceError, match="bytes of shared memory"):
        device.build(Kernel([Instr(Op.STORE, None, (u32(0), u32(0)), buffer=huge)], device.width))


def test_the_clock_rate_is_a_close_lower_bound(vulkan_device):
    device, rate = vulkan_device, vulkan_device.traits.clock_rate
    if rate is None:
        pytest.skip("the device has no clock")
    kernel, memory, ticks = counting_kernel(device.width), device.allocate(4), Var("ticks", Type.U32)
    place = kernel.body.pop().args[:3]
    kernel.body += [
        Instr(Op.CLOCK, ticks, ()),
        Instr(Op.ATOMIC_STORE, None, (*place, ticks), element=Type.U32),
    ]
    pipeline = device.build(kernel)

    def read():
        fetched = device.dispatch(pipeline, 1, words(memory), fetch=Region(memory, 0, 4))
        return int.from_bytes(fetched, "little")

    read()
    before, first, after = time.perf_counter(), read(), time.perf_counter()
    time.sleep(0.1)
    shortest, elapsed, longest = (
        time.perf_counter() - after,
        (read() - first) % 2**32,
        time.perf_counter() - before,
    )
    assert 0.7 * elapsed / longest <= rate <= elapsed / shortest


def test_the_loop_cap_is_found_where_there_is_one(vulkan_device):
    driver, version = vulkan_device.info.driver, vulkan_device.info.driver_version
    major = int(version.split()[1].partition(".")[0]) if driver == "llvmpipe" else None
    assert vulkan_device.traits.loop_cap == (65535 if major and major < 25 else None)
