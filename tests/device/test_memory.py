"""Allocation and transfers on the Vulkan device."""

import itertools
import random

import numpy as np
import pytest

from tests.hand_built import download, upload
from vkasync.device.interface import Region
from vkasync.device.selection import open_device
from vkasync.lang.errors import DeviceError

MIB = 1 << 20


@pytest.fixture
def device(needs_vulkan):
    device = open_device(0, None)
    yield device
    device.close()


def noise(nbytes):
    return np.random.default_rng(nbytes).integers(0, 256, nbytes, np.uint8)


def driver_allocations(device):
    device.allocate(0).free()  # any call reclaims what was freed
    return [buffer.nbytes for buffer in device._buffers.live]


@pytest.fixture(params=["in place", "staged"])
def copying(request, vulkan_device, monkeypatch):
    """A CPU driver's memory can always be copied in place."""
    if request.param == "staged":
        monkeypatch.setattr(vulkan_device._buffers, "in_place", lambda *_, **__: None)


@pytest.mark.parametrize("nbytes", [0, 1, 7, 4096, MIB // 4 + 1, 8 * MIB, 13 * MIB + 3])
def test_bytes_come_back_and_clear(vulkan_device, copying, nbytes):
    data = noise(nbytes)
    memory = upload(vulkan_device, data)
    assert (memory.nbytes, memory.address % 16) == (nbytes, 0)
    assert download(vulkan_device, memory) == data.tobytes()
    vulkan_device.clear(memory)
    assert download(vulkan_device, memory) == bytes(nbytes)
    memory.free()


def test_transfers_at_odd_offsets_touch_nothing_else(vulkan_device, copying):
    expected = noise(10 * MIB)
    memory = upload(vulkan_device, expected)
    for offset, nbytes in [(3, 2), (1001, 9 * MIB + 1), (10 * MIB - 1, 1)]:
        expected[offset : offset + nbytes] = noise(nbytes)
        vulkan_device.write(memory, offset, memoryview(noise(nbytes).tobytes()))
    found = np.zeros((2, 5 * MIB // 4 - 1), np.float32)
    vulkan_device.read(memory, 1, found.data)
    assert found.tobytes() == expected[1:-7].tobytes()
    memory.free()


def test_live_allocations_never_overlap(device):
    rng, live = random.Random(0), []
    for _ in range(3000):
        if live and rng.random() < 0.48:
            live.pop(rng.randrange(len(live))).free()
        else:
            live.append(device.allocate(rng.randrange(1 << rng.randrange(23))))
        spans = sorted((memory.address, memory.address + max(memory.nbytes, 1)) for memory in live)
        assert all(first[1] <= second[0] for first, second in itertools.pairwise(spans))


def test_small_allocations_share_the_drivers(device):
    memories = [device.allocate(100) for _ in range(10_000)]
    assert len({memory.address for memory in memories}) == 10_000
    assert len(driver_allocations(device)) <= 3


def test_freed_memory_is_reused_and_little_is_kept(device):
    first = device.allocate(3 * MIB)
    first.free()
    first.free()
    assert device.allocate(3 * MIB - 5).address == first.address
    assert device.allocate(3 * MIB).address != first.address
    for memory in [device.allocate(2 * MIB) for _ in range(60)]:
        memory.free()
    assert len(driver_allocations(device)) <= 36
    for memory in [device.allocate(100 * MIB) for _ in range(8)]:
        memory.free()
    assert sum(driver_allocations(device)) <= 530 * MIB


def test_the_cache_gives_way_when_the_driver_is_full(device, monkeypatch):
    buffers = device._buffers
    device.allocate(20 * MIB).free()
    unlimited = buffers.on_device

    def limited(nbytes, exports):
        if nbytes + sum(buffer.nbytes for buffer in buffers.live) > 40 * MIB:
            raise MemoryError
        return unlimited(nbytes, exports)

    monkeypatch.setattr(buffers, "on_device", limited)
    assert device.allocate(32 * MIB).nbytes == 32 * MIB
    with pytest.raises(MemoryError):
        device.allocate(32 * MIB)


def test_too_much_is_a_memory_error_and_the_device_survives(vulkan_device):
    with pytest.raises(MemoryError, match="limit is"):
        vulkan_device.allocate(vulkan_device.traits.memory_bytes + 1)
    assert download(vulkan_device, upload(vulkan_device, np.uint8([1, 2]))) == b"\1\2"


def test_misuse_never_reaches_the_driver(device, vulkan_device):
    memory = device.allocate(8)
    for offset in (-1, 5):
        with pytest.raises(ValueError, match="do not lie within"):
            device.write(memory, offset, memoryview(b"1234"))
    with pytest.raises(DeviceError, match="another device"):
        vulkan_device.clear(memory)
    memory.free()
    with pytest.raises(DeviceError, match="freed"):
        device.clear(memory)


def test_many_pieces_are_gathered_in_order(device):
    data, rng = noise(MIB), random.Random(0)
    memory = upload(device, data)
    sizes = [0, MIB - 1, *(rng.randrange(600) for _ in range(3000))]
    spans = [(rng.randrange(MIB - size), size) for size in sizes]
    found = device.gather([Region(memory, *span) for span in spans])
    assert found == [data[start : start + size].tobytes() for start, size in spans]
