"""Choosing a device and a width."""

import dataclasses
from types import SimpleNamespace

import pytest

from tests.hand_built import run_python
from vkasync.device import selection
from vkasync.device.interface import DeviceInfo
from vkasync.device.selection import list_devices, open_device
from vkasync.lang.errors import DeviceError

GPU = DeviceInfo("GeForce RTX 4090", "NVIDIA", "discrete", (32,), 32, "NVIDIA", "580")
INTEGRATED = DeviceInfo("Iris Xe", "Intel", "integrated", (8, 16, 32), 32, "anv", "Mesa")
CPU = DeviceInfo("llvmpipe (256 bits)", "Mesa", "cpu", (8,), 8, "llvmpipe", "Mesa")


@pytest.fixture(autouse=True)
def _no_defaults(monkeypatch):
    monkeypatch.delenv("VKASYNC_DEVICE", raising=False)
    monkeypatch.delenv("VKASYNC_SUBGROUP_SIZE", raising=False)


@pytest.fixture
def machine(needs_vulkan, monkeypatch):
    """Pretends that the machine has these devices. Opening one gives its description and width."""

    def pretend(*infos, obstacles=()):
        monkeypatch.setattr(
            selection, "_survey", lambda: ([SimpleNamespace(info=i) for i in infos], obstacles)
        )

    monkeypatch.setattr("vkasync.device.vulkan.device.VulkanDevice", lambda found, width: (found.info, width))
    pretend(GPU, INTEGRATED, CPU)
    return pretend


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("choice", "expected"),
    [(None, GPU), (1, INTEGRATED), ("2", CPU), ("4090", GPU), ("INTEL", INTEGRATED), ("lavapipe", CPU)],
)
def test_choices(machine, choice, expected):
    assert open_device(choice, None) == (expected, expected.default_subgroup_size)


def test_the_environment_gives_only_defaults(machine, monkeypatch):
    monkeypatch.setenv("VKASYNC_DEVICE", "iris")
    monkeypatch.setenv("VKASYNC_SUBGROUP_SIZE", "16")
    assert open_device(None, None) == (INTEGRATED, 16)
    assert open_device(0, 32) == (GPU, 32)
    monkeypatch.setenv("VKASYNC_DEVICE", "voodoo")
    with pytest.raises(DeviceError, match="VKASYNC_DEVICE='voodoo'"):
        open_device(None, None)
    monkeypatch.setenv("VKASYNC_SUBGROUP_SIZE", "wide")
    with pytest.raises(ValueError, match="VKASYNC_SUBGROUP_SIZE must be a whole number"):
        open_device(0, None)


@pytest.mark.parametrize(
    ("choice", "width", "error", "message"),
    [
        (3, None, DeviceError, r"device=3\. On offer: 0: GeForce.*2: llvmpipe.*'simulator'"),
        (-1, None, DeviceError, "no device matches"),
        ("intel", 64, DeviceError, "no subgroup size 64. On offer: 8, 16, 32"),
        (2, 4, DeviceError, "LP_NATIVE_VECTOR_WIDTH=128"),
        ("simulator", 12, DeviceError, "no subgroup size 12"),
        ("", None, ValueError, "empty"),
        (True, None, TypeError, "device must be"),
        (0, 32.0, TypeError, "subgroup_size must be"),
    ],
)
def test_bad_choices(machine, choice, width, error, message):
    with pytest.raises(error, match=message):
        open_device(choice, width)


def test_falling_back_on_the_cpu_is_announced_to_the_caller(machine):
    machine(CPU, obstacles=["Old GPU lacks Vulkan 1.2"])
    with pytest.warns(RuntimeWarning, match="Old GPU lacks Vulkan 1.2.*CPU driver llvmpipe") as caught:
        assert open_device(None, None) == (CPU, 8)
    assert caught[0].filename == __file__


def test_the_simulator_by_name():
    device = open_device("Simulator", 64, seed=1)
    assert (device.info.kind, device.width) == ("simulator", 64)
    assert open_device("simulator", None).width == 32
    assert device.info not in list_devices()


def test_real_devices_are_ranked_and_described(vulkan_device):
    kinds = [info.kind for info in list_devices()]
    assert kinds == sorted(kinds, key=["discrete", "integrated", "virtual", "other", "cpu"].index)
    info = vulkan_device.info
    assert info == list_devices()[0]
    assert all(dataclasses.astuple(info))
    assert info.default_subgroup_size in info.subgroup_sizes


@pytest.mark.parametrize(
    ("preamble", "reason"),
    [
        ("", "Vulkan"),
        ("import sys; sys.meta_path.insert(0, NoLoader())", "loader is not installed"),
    ],
    ids=["no driver", "no loader"],
)
def test_without_vulkan_the_simulator_stands_in(preamble, reason, tmp_path):
    nothing = str(tmp_path / "none.json")
    source = f"""
        import os, warnings

        class NoLoader:
            def find_spec(self, name, *_):
                if name == "vulkan":
                    raise OSError("Cannot find Vulkan SDK version")

        {preamble}
        from vkasync.lang.errors import DeviceError
        from vkasync.device.selection import list_devices, open_device

        with warnings.catch_warnings(record=True) as caught:
            print(list_devices(), open_device(None, None).info.kind, caught[0].message, flush=True)
        try:
            open_device("nvidia", None)
        except DeviceError as error:
            print(error, flush=True)
        if os.fork() == 0:
            print("child:", list_devices(), flush=True)
            os._exit(0)
        os.wait()
    """
    output = run_python(source, VK_DRIVER_FILES=nothing, VK_ICD_FILENAMES=nothing)
    fallback, refusal, child = output.splitlines()
    assert fallback.startswith("[] simulator vkasync found no usable Vulkan device")
    assert reason in fallback
    assert reason in refusal
    assert child == "child: []"


def test_a_false_width_is_refused(vulkan_device):
    if vulkan_device.info.driver != "llvmpipe":
        pytest.skip("only lavapipe can be made to claim a width that it lacks")
    source = """
        from vkasync.lang.errors import DeviceError
        from vkasync.device.selection import open_device

        try:
            open_device(0, 32)
        except DeviceError as error:
            print(error)
    """
    assert "claims a subgroup size of 32 but fails" in run_python(source, LP_NATIVE_VECTOR_WIDTH="1024")
