"""Dispatches that run while the host goes on."""

import numpy as np
import pytest

import vkasync as va
from tests.executor.hazards import cells, mark
from vkasync.device.coherence import echoes


def test_the_probe_hears_a_running_dispatch(vulkan_device):
    if not vulkan_device.is_coherent:
        pytest.skip("a running dispatch cannot talk to the host here")
    assert echoes(vulkan_device)


def test_copies_do_not_end_a_resident_dispatch(needs_vulkan):
    with va.Executor(0, resident=True) as ex:
        if not ex.resident:
            pytest.skip("this device cannot stay resident")
        ex.prepare(mark(cells(), 1, 1))
        before, on_device = ex.stats.dispatches, ex.zeros(2, int)
        for divisor in [1, 2, 5] * 40:
            assert ex.run(mark(np.zeros(2000, np.int32), 1, divisor))[0] == 10 // divisor
            assert ex.run(mark(on_device, 1, divisor))[0] == 10 // divisor
        assert ex.stats.dispatches - before < 60
