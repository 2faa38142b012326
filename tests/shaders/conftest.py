from collections import OrderedDict

import pytest

from vkasync.device import probes
from vkasync.executor import programs
from vkasync.frontend import templates


@pytest.fixture
def plant(monkeypatch):
    """Replaces a part of the scheduler."""

    def patch(module, name, value):
        monkeypatch.setattr(module, name, value)
        # No program from before may hide the fault, and none with the fault may outlive the test.
        monkeypatch.setenv("VKASYNC_CACHE_MB", "0")
        monkeypatch.setattr(programs, "_linked", OrderedDict())
        monkeypatch.setattr(templates, "_of_scheduler", {})
        monkeypatch.setattr(probes, "kernel_of", probes.kernel_of.__wrapped__)

    return patch
