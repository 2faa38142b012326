"""Checks that stand behind every test.

- Every module that is generated in this process passes `validate` and `spirv-val`.
- Any message of the Khronos validation layer, from this process or a child, fails the test that caused it.

With the layer on, a process prints one line that starts "Validation Layer Info" when it loads the driver.
A missing tool stops the run in CI. Elsewhere the header says which check is off.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from vkasync.device.selection import list_devices, open_device
from vkasync.ir.validate import validate
from vkasync.spirv_gen.control_flow import KernelWriter

LAYER = "VK_LAYER_KHRONOS_validation"
IN_CI = os.environ.get("CI", "").lower() in ("true", "1")


class LayerLog:
    """Where the layer writes. It is a named pipe, since each process that opened a file would empty it."""

    def __init__(self, folder, cleanup):
        import fcntl

        pipe, settings = folder / "messages", folder / "vk_layer_settings.txt"
        os.mkfifo(pipe)
        self._pipe = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        cleanup.callback(os.close, self._pipe)
        fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, 1 << 20)  # a full pipe would block the layer
        settings.write_text(
            "khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG\n"
            "khronos_validation.report_flags = error,warn,perf\n"
            "khronos_validation.duplicate_message_limit = 10\n"
            "khronos_validation.validate_sync = true\n"
            "khronos_validation.check_shaders_caching = false\n"
            f"khronos_validation.log_filename = {pipe}\n"
        )
        environment = cleanup.enter_context(pytest.MonkeyPatch.context())
        environment.setenv("VK_INSTANCE_LAYERS", LAYER)
        environment.setenv("VK_LAYER_SETTINGS_PATH", str(settings))

    def take(self):
        try:
            return os.read(self._pipe, 1 << 20).decode(errors="replace").strip()
        except BlockingIOError:
            return ""


LAYER_LOG = pytest.StashKey[LayerLog]()


@cache
def has_layer():
    try:
        import vulkan
    except OSError:
        return False
    layers = vulkan.vkEnumerateInstanceLayerProperties()
    return sys.platform == "linux" and any(layer.layerName == LAYER for layer in layers)


def missing_tools():
    found = {"spirv-val": shutil.which("spirv-val"), "the Khronos validation layer": has_layer()}
    return [name for name, is_found in found.items() if not is_found]


def lacking(what):
    (pytest.fail if IN_CI else pytest.skip)(f"needs {what}; scripts/test installs it")


@cache
def check_spirv(spirv):
    command = ["spirv-val", "--target-env", "vulkan1.2", "-"]
    result = subprocess.run(command, input=spirv, capture_output=True, check=False)
    if result.returncode:
        pytest.fail(f"spirv-val rejects a module:\n{(result.stdout + result.stderr).decode()}")


def pytest_configure(config):
    if IN_CI and missing_tools():
        raise pytest.UsageError(f"CI needs {' and '.join(missing_tools())}; run scripts/test")
    # A background job starts with SIGINT ignored, and the tests of Ctrl-C would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    cleanup = ExitStack()
    config.add_cleanup(cleanup.close)
    # A cache of the run's own, so that every module in it has been checked.
    cache_folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="vkasync-cache-"))
    cleanup.enter_context(pytest.MonkeyPatch.context()).setenv("VKASYNC_CACHE_DIR", cache_folder)
    if has_layer():
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="vkasync-layer-")))
        config.stash[LAYER_LOG] = LayerLog(folder, cleanup)

    write_unchecked, has_spirv_val = KernelWriter.write, shutil.which("spirv-val")

    def write(writer):
        validate(writer.kernel)
        module = write_unchecked(writer)
        if has_spirv_val:
            check_spirv(module.spirv)
        return module

    # Not `generate` itself, which other modules import by name.
    cleanup.enter_context(pytest.MonkeyPatch.context()).setattr(KernelWriter, "write", write)


def pytest_report_header():
    return [
        f"NOT CHECKING with {name}, which is missing; scripts/test installs it" for name in missing_tools()
    ]


def fail_on_layer_messages(item):
    log = item.config.stash.get(LAYER_LOG, None)
    try:
        return (yield)
    finally:
        if log is not None and (messages := log.take()):
            pytest.fail(f"the validation layer reports:\n{messages}", pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    return (yield from fail_on_layer_messages(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    return (yield from fail_on_layer_messages(item))


@pytest.fixture
def needs_spirv_val():
    if not shutil.which("spirv-val"):
        lacking("spirv-val")


@pytest.fixture(scope="session")
def needs_glslang():
    if not (shutil.which("glslang") or shutil.which("glslangValidator")):
        lacking("glslang")


@pytest.fixture
def needs_validation_layer():
    if not has_layer():
        lacking("the Khronos validation layer")


@pytest.fixture(scope="session")
def needs_vulkan():
    if not list_devices():
        lacking("a Vulkan driver")


@pytest.fixture(scope="session")
def vulkan_device(needs_vulkan):
    """The best Vulkan device, shared by tests that leave it in good order."""
    device = open_device(0, None)
    yield device
    device.close()
