"""Other vendors' devices, made by changing what the driver at hand reports or returns."""

import sys
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

import vkasync as va
from vkasync.device import selection, watchdogs
from vkasync.device.interface import BuildFailure, DeviceInfo
from vkasync.device.occupancy import workers_at_once
from vkasync.device.simulator import Simulator
from vkasync.device.tuning import Pace
from vkasync.device.vulkan.queue import Queue
from vkasync.executor.dispatching import completion, shortcut
from vkasync.executor.dispatching.dispatch import SHARED_SLICE, Dispatch
from vkasync.ir.nodes import Type

MIB = 1 << 20
AMD, INTEL = 0x1002, 0x8086


@va.task
async def fib(n: int) -> int:
    if n < 2:
        return n
    a, b = await va.join(fib(n - 1), fib(n - 2))
    return a + b


@va.task
async def grind(turns: int) -> va.u32:
    x = va.u32(1)
    for _ in range(turns):
        x = x * 1664525 + (x >> 7) + 1
    return x


@pytest.fixture
def patch_driver(needs_vulkan, monkeypatch):
    """`patch_driver(name, replacement)` makes calls of that function go to `replacement(real, *arguments)`."""
    from vkasync.device.vulkan import api

    replacements, lib = {}, api.lib

    class Library:
        def __getattr__(self, name):
            real = getattr(lib, name)
            return (lambda *args: replacements[name](real, *args)) if name in replacements else real

    for name, module in list(sys.modules.items()):
        if name.startswith("vkasync.device.vulkan.") and hasattr(module, "lib"):
            monkeypatch.setattr(module, "lib", Library())
    return replacements.__setitem__


@pytest.fixture
def pretend(vulkan_device, patch_driver, monkeypatch):
    """Makes the first device report other properties, and lack some features."""
    from vkasync.device.vulkan.physical import PhysicalDevice

    real, query = selection.choose_device(0), PhysicalDevice._query_features

    def pretend(without=(), widths=None, **properties):
        def change(function, handle, answer):
            function(handle, answer)
            for name, value in properties.items():
                setattr(answer, name, value)

        patch_driver("vkGetPhysicalDeviceProperties", change)
        monkeypatch.setattr(PhysicalDevice, "_query_features", lambda self: query(self) - set(without))
        if widths is not None:
            monkeypatch.setattr(PhysicalDevice, "_pinnable_widths", lambda self: widths)
        physical = PhysicalDevice(real.instance, real.handle, real._version)
        monkeypatch.setattr(selection, "_survey", lambda: ([physical], []))
        return physical

    return pretend


@pytest.mark.parametrize(
    ("vendor", "widths", "chosen"), [(AMD, (32, 64), 32), (INTEL, (8, 16, 32), 8), (INTEL, (16, 32), 16)]
)
def test_the_default_width_suits_the_vendor(pretend, vulkan_device, vendor, widths, chosen):
    assert pretend(vendorID=vendor, widths=widths).info.default_subgroup_size == chosen
    assert pretend(vendorID=vendor, widths=()).info.default_subgroup_size == vulkan_device.width


def test_extensions_that_only_gpus_have_can_be_queried(pretend, patch_driver, monkeypatch):
    from vkasync.device.vulkan import api

    def fill(real, handle, answer):
        following = api.ffi.cast("VkPhysicalDeviceDrmPropertiesEXT*", answer.pNext)
        if following.sType == api.structure_type("VkPhysicalDeviceDrmPropertiesEXT"):
            following.hasPrimary, following.primaryMinor = 1, 3
        else:
            real(handle, answer)

    names, more = api.extension_names, {"VK_EXT_physical_device_drm", "VK_KHR_shader_bfloat16"}
    monkeypatch.setattr(api, "extension_names", lambda *arguments: names(*arguments) | more)
    patch_driver("vkGetPhysicalDeviceProperties2", fill)
    physical = pretend()
    assert physical.card == 3 and not physical.missing


@pytest.fixture
def compiles_only_narrow(monkeypatch):
    build, tried = Simulator.build, []

    def refuse_wide(self, kernel):
        tried.append(kernel.width)
        if kernel.width > 8:
            raise BuildFailure("it needs too much scratch space")
        return build(self, kernel)

    monkeypatch.delenv("VKASYNC_SUBGROUP_SIZE", raising=False)
    monkeypatch.setattr(Simulator, "build", refuse_wide)
    return tried


@va.task
async def fail_deep(n: int) -> int:
    if n == 0:
        raise KeyError(7)
    a, b = await va.join(fail_deep(n - 1), fib(5))
    return a + b


def test_a_program_that_does_not_compile_is_built_narrower(compiles_only_narrow):
    with va.Executor("simulator", slice_ms=1) as ex:
        assert ex.submit(fib(11)).result() == 89 and ex.stats.dispatches > 1
        assert ex.map(fib, range(5)) == [0, 1, 1, 2, 3]
        assert compiles_only_narrow == [32, 16, 8]
        with pytest.raises(KeyError, match="7"):
            ex.run(fail_deep(4))


@va.task
async def width_seen() -> int:
    return va.subgroup.size


@va.task(scope="subgroup")
async def lanes_counted() -> int:
    return va.subgroup.sum(1)


@pytest.mark.parametrize(("call", "fixed"), [(fib(3), 32), (width_seen(), None), (lanes_counted(), None)])
def test_a_width_that_the_user_fixed_or_can_see_is_kept(compiles_only_narrow, call, fixed):
    with va.Executor("simulator", fixed) as ex, pytest.raises(va.DeviceError, match="subgroup_size=16"):
        ex.run(call)
    assert compiles_only_narrow == [32]


def test_any_error_of_the_drivers_compiler_is_a_build_failure(patch_driver):
    with va.Executor(0) as ex:
        patch_driver("vkCreateComputePipelines", lambda *_: -1)
        with pytest.raises(BuildFailure, match="VK_ERROR_OUT_OF_HOST_MEMORY"):
            ex.run(grind(1))


@pytest.fixture
def slices(monkeypatch):
    """The length that each dispatch is given."""
    given, launch = [], Dispatch.launch

    def note(self, heap, seconds, *rest):
        given.append(seconds)
        launch(self, heap, seconds, *rest)

    monkeypatch.setattr(Dispatch, "launch", note)
    return given


@pytest.mark.parametrize(
    ("vendor", "driver", "platform", "screen", "expected"),
    [
        ("NVIDIA", "NVIDIA", "linux", "disabled", [0.5, 0.1, 60, None]),
        ("NVIDIA", "NVIDIA", "linux", "enabled", [0.01, 0.1, 1, 1]),
        ("NVIDIA", "NVIDIA", "win32", None, [0.01, 0.1, 1, 1]),
        ("NVIDIA", "NVK", "linux", "disabled", [0.5, 0.1, 1, 1]),
        ("AMD", "radv", "linux", "disabled", [0.5, 0.1, 1, 1]),
        ("AMD", "radv", "linux", None, [0.01, 0.1, 1, 1]),
        ("Intel", "anv", "linux", "disabled", [0.16, 0.1, 0.32, 0.32]),
        ("Apple", "MoltenVK", "darwin", None, [0.01, 0.1, 1, 1]),
        ("Qualcomm", "turnip", "linux", "disabled", [0.125, 0.1, 0.25, 0.25]),
    ],
)
def test_slices_stay_clear_of_watchdogs_and_desktops(
    monkeypatch, tmp_path, vendor, driver, platform, screen, expected
):
    for connector, state in {"card1-DP-1": screen, "card10-DP-1": "enabled"}.items():
        if state:
            (tmp_path / connector).mkdir()
            (tmp_path / connector / "enabled").write_text(f"{state}\n")
    monkeypatch.setattr(watchdogs, "_CONNECTORS", tmp_path)
    monkeypatch.setattr(watchdogs, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setenv("DISPLAY", ":0")
    limits = watchdogs.slice_limits(DeviceInfo("GPU", vendor, "discrete", (32,), 32, driver, "1"), 1)
    assert [limits.choose(asked) for asked in ("auto", 0.1, 60, None)] == expected


def test_an_intel_gpu_is_measured_and_its_slices_are_capped(pretend, slices, monkeypatch):
    physical = pretend(vendorID=INTEL, deviceType=1)
    physical.compute_units = None
    monkeypatch.setattr("vkasync.device.vulkan.device.workers_at_once", lambda device: 30)
    with va.Executor(0, slice_ms=None) as ex:
        assert ex._connection.device.traits.compute_units == 2
        assert ex.run(grind(0)) == 1
    assert slices == [0.32]


def test_the_workers_that_run_at_once_are_counted(vulkan_device):
    if vulkan_device.info.kind != "cpu":
        assert workers_at_once(vulkan_device) >= 8
    else:
        assert 1 <= workers_at_once(vulkan_device, 1 << 15) <= vulkan_device.traits.compute_units


@pytest.mark.parametrize("hidden", [["shaderDeviceClock"], ["shaderDeviceClock", "shaderSubgroupClock"]])
def test_without_a_device_clock_long_runs_are_sliced(pretend, hidden):
    physical = pretend(without=hidden)
    with va.Executor(0, slice_ms=5) as ex:
        traits = ex._connection.device.traits
        assert (traits.clock_rate is not None) == ("shaderSubgroupClock" in physical.feature_names)
        assert traits.exact_clock_rate is None
        with pytest.raises(TimeoutError):
            ex.run(grind(2**31 - 1), timeout=0.2)
        assert ex.stats.dispatches > 2


def test_a_host_that_looks_late_times_only_long_dispatches_and_by_the_device(
    pretend, vulkan_device, monkeypatch
):
    if not pretend(without=["shaderDeviceClock", "shaderSubgroupClock"]).timestamp_bits:
        pytest.skip("the queue has no timestamps")
    observed, real = [], Pace.observe
    monkeypatch.setattr(
        Pace, "observe", lambda *given, **how: observed.append(given[2]) or real(*given, **how)
    )
    with va.Executor(0) as ex:
        ex.run(grind(1))
        # The dispatches seem to have started an hour before their end.
        monkeypatch.setattr(completion, "perf_counter", lambda: time.perf_counter() + 3600)
        for _ in range(3):
            ex.run(grind(100))
        if vulkan_device.is_coherent and not ex._backend.scheduler.launcher.brief_linger:
            assert not observed
        with pytest.raises(TimeoutError):
            ex.run(grind(2**31 - 1), timeout=1)
    assert 0 < min(observed) <= max(observed) < 3600


def test_brief_dispatches_soon_go_without_timestamps_after_a_long_run(pretend, vulkan_device, monkeypatch):
    pretend(without=["shaderDeviceClock", "shaderSubgroupClock"])
    timed, real = [], Queue.dispatch
    monkeypatch.setattr(Queue, "dispatch", lambda *given: timed.append(given[4]) or real(*given))
    with va.Executor(0) as ex:
        ex.run(grind(1))
        with pytest.raises(TimeoutError):
            ex.run(grind(2**31 - 1), timeout=0.3)
        assert timed[-1]
        ex._backend.scheduler.launcher.brief_linger = 0
        monkeypatch.setattr(Pace, "could_learn_from", lambda *given, **how: False)
        for _ in range(12):
            ex.run(grind(1))
        assert not timed[-1]


def test_the_host_ends_a_dispatch_whose_budget_is_too_large(vulkan_device, monkeypatch):
    if not vulkan_device.is_coherent:
        pytest.skip("the host cannot reach a running dispatch")
    monkeypatch.setattr(Pace, "budget", lambda self, seconds: 0xFFFFFFFF)
    with va.Executor(0, slice_ms=1) as ex:
        ex.prepare(grind)
        future = ex.submit(grind(2**31 - 1))
        while ex.stats.dispatches < 10 and not future.done():
            time.sleep(0.001)
        assert future.cancel()


@va.task
async def nap(seconds: float) -> None:
    await va.sleep(seconds)


def test_a_cpu_driver_without_a_clock_is_not_launched_as_often_as_a_gpu(pretend, monkeypatch):
    if pretend(without={"shaderDeviceClock"}).info.kind != "cpu":
        pytest.skip("needs a CPU driver")
    asked, launch = [], Dispatch.launch
    monkeypatch.setattr(Dispatch, "launch", lambda *given: (asked.append(given[2]), launch(*given)))
    with va.Executor(0) as ex:
        if not ex._backend.scheduler.mailboxes.are_live:
            pytest.skip("a running dispatch cannot talk to the host here")
        ex.run(nap(0.05))
    assert SHARED_SLICE < asked[-1] < 0.02


def test_a_round_costs_what_its_busiest_lane_does():
    dispatches = []
    for width in (4, 32):
        # The simulator's budget is shared among the lanes, so this gives each width the same one.
        with va.Executor("simulator", width, workgroups=1, slice_ms=width / 8) as ex:
            ex.run(grind(20_000))
            dispatches.append(ex.stats.dispatches)
    assert dispatches[0] == dispatches[1] > 10


def test_the_host_ends_a_dispatch_that_serves_one_tiny_call_after_another(vulkan_device, monkeypatch):
    if not vulkan_device.is_coherent:
        pytest.skip("the host cannot reach a running dispatch")
    monkeypatch.setattr(Pace, "budget", lambda self, seconds: 0x7FFFFFFF)
    monkeypatch.setattr(shortcut, "_PATIENCE", 60)
    monkeypatch.setattr(shortcut, "_CPU_PATIENCE", 60)
    with va.Executor(0, slice_ms=None, resident=True) as ex:
        for _ in range(3):
            ex.run(grind(0))
        while ex._backend._thread is not None:
            time.sleep(0.01)
        (dispatch,) = ex._backend.scheduler.running
        assert ex.run(grind(0)) == 1 and not dispatch.is_stopped
        dispatch.deadline = 0
        assert ex.run(grind(0)) == 1 and dispatch.is_stopped
        assert ex.run(grind(0)) == 1


def test_a_dispatch_that_waited_in_vain_teaches_how_long_waiting_takes(pretend, vulkan_device, monkeypatch):
    physical = pretend(without=["shaderDeviceClock", "shaderSubgroupClock"])
    if not (physical.timestamp_bits and vulkan_device.is_coherent):
        pytest.skip("the queue has no timestamps, or no dispatch lingers")
    observed = []
    monkeypatch.setattr(Pace, "budget", lambda self, seconds: 0x7FFFFFFF)
    monkeypatch.setattr(Pace, "observe_lingering", lambda self, *seen: observed.append(seen))
    with va.Executor(0, slice_ms=None, resident=True) as ex:
        for _ in range(100):
            assert ex.run(grind(0)) == 1
            if observed:
                break
            time.sleep(0.1)
    spent, _, idle_budget = observed[0]
    assert spent >= idle_budget // 2 > 0


@pytest.mark.parametrize(("flags", "chosen"), [((7, 4, 6), 2), ((4, 7), 1), ((6, 7), 0)])
def test_a_queue_family_without_graphics_is_preferred(pretend, patch_driver, flags, chosen):
    """The bits are graphics, compute and transfer."""

    def report(real, handle, count, families):
        count[0] = len(flags)
        for index, each in enumerate(flags if families else ()):
            families[index].queueFlags, families[index].queueCount = each, 1 + index

    patch_driver("vkGetPhysicalDeviceQueueFamilyProperties", report)
    physical = pretend()
    assert (physical.queue_family, physical.queue_count) == (chosen, 1 + chosen)


@pytest.mark.parametrize("kind", [Type.F32, Type.F64])
def test_the_float_probe_suits_a_numpy_whose_long_has_32_bits(needs_vulkan, monkeypatch, kind):
    from vkasync.device.vulkan import float_probe

    ldexp = np.ldexp
    monkeypatch.setattr(np, "ldexp", lambda x, n: ldexp(x, n.astype(np.int32, casting="safe")))
    assert float_probe._operands(kind).dtype == kind.value


def test_portable_drivers_are_asked_for(patch_driver, pretend):
    from vkasync.device.vulkan import api
    from vkasync.device.vulkan.logical import LogicalDevice

    asked = []

    def note(real, *arguments):
        info = arguments[-3]
        names = [api.text(info.ppEnabledExtensionNames[i]) for i in range(info.enabledExtensionCount)]
        asked.append((info.flags, names))
        return api.vk.VK_ERROR_INITIALIZATION_FAILED

    def offer(real, layer, count, items):
        count[0] = 1
        if items:
            items[0].extensionName = b"VK_KHR_portability_enumeration"
        return 0

    patch_driver("vkEnumerateInstanceExtensionProperties", offer)
    patch_driver("vkCreateInstance", note)
    patch_driver("vkCreateDevice", note)
    physical = pretend()
    physical.extensions |= {"VK_KHR_portability_subset"}
    for create in (api.create_instance, lambda: LogicalDevice(physical)):
        with pytest.raises(va.DeviceError):
            create()
    assert asked[0] == (1, ["VK_KHR_portability_enumeration"]) and "VK_KHR_portability_subset" in asked[1][1]


def apu_memory(is_integrated):
    """As AMD's drivers report it: a small heap that is local, and a large one that is not."""
    from vkasync.device.vulkan.memory_types import CACHED, LOCAL, MAPPABLE, MemoryType, MemoryTypes

    kinds = [(LOCAL | 0x40, 0), (LOCAL, 0), (MAPPABLE, 1), (LOCAL | MAPPABLE, 0), (MAPPABLE | CACHED, 1)]
    types = [MemoryType(number, *kind) for number, kind in enumerate(kinds)]
    return MemoryTypes(types, [512 * MIB, 8192 * MIB], is_integrated=is_integrated)


def test_an_integrated_gpu_overflows_into_its_other_heaps(needs_vulkan):
    def first_choices(types, nbytes):
        found = types.candidates(0xFF, types.preferences_on_device(may_map=True), nbytes)
        return [kind.number for kind in found]

    apu, card = apu_memory(True), apu_memory(False)
    assert (apu.total_bytes, apu.largest_bytes, card.total_bytes) == (8704 * MIB, 8192 * MIB, 512 * MIB)
    assert (first_choices(apu, MIB), first_choices(card, MIB)) == ([3, 1, 2, 4], [3, 1])
    assert (first_choices(apu, 600 * MIB), first_choices(card, 600 * MIB)) == ([2, 4], [])
    apu.used_bytes[0] = 500 * MIB
    assert first_choices(apu, 20 * MIB) == [2, 4, 3, 1]


def test_the_next_memory_type_is_tried_when_one_is_full(patch_driver, monkeypatch):
    from vkasync.device.vulkan.memory_types import MemoryTypes

    candidates, refusals = MemoryTypes.candidates, []
    with va.Executor(0) as ex:
        used = ex._connection.device._buffers._types.used_bytes
        before = sum(used)
        monkeypatch.setattr(MemoryTypes, "candidates", lambda *arguments: candidates(*arguments) * 2)
        patch_driver(
            "vkAllocateMemory", lambda real, *args: real(*args) if refusals else refusals.append(1) or -2
        )
        assert ex.array(np.ones(MIB, np.int32)).numpy().sum() == MIB
        assert refusals and sum(used) >= before + 4 * MIB
    assert sum(used) == 0


@pytest.mark.parametrize("function", ["vkQueueSubmit", "vkEndCommandBuffer"])
def test_a_driver_that_is_out_of_memory_fails_one_submission(patch_driver, function):
    refusals = []
    with va.Executor(0) as ex:
        ex.prepare(fib)
        backend = ex._backend
        with backend._driving:  # so that one dispatch gets them all
            backend.scheduler.finish_dispatches()
            for stream in ex._connection.device._streams:
                stream.recorded = None
            backend._is_crowded = True
            futures = [ex.submit(fib(n)) for n in range(10, 14)]
            patch_driver(function, lambda real, *args: real(*args) if refusals else refusals.append(1) or -2)
        (error,) = filter(None, (future.exception() for future in futures))
        assert isinstance(error, MemoryError) and "VK_ERROR_OUT_OF_DEVICE_MEMORY" in str(error)
        assert all(
            each.exception() or each.result() == n
            for each, n in zip(futures, [55, 89, 144, 233], strict=True)
        )
        assert ex.run(fib(13)) == 233


def test_a_driver_that_stays_out_of_memory_fails_each_run_and_is_not_lost(patch_driver):
    with va.Executor(0) as ex:
        ex.prepare(fib)
        ex._backend.stats()
        patch_driver("vkQueueSubmit", lambda *_: -1)
        for _ in range(2):
            with pytest.raises(MemoryError):
                ex.run(fib(10))
        patch_driver("vkQueueSubmit", lambda real, *args: real(*args))
        assert ex.run(fib(10)) == 55


def test_the_limit_on_allocations_is_kept(vulkan_device, monkeypatch):
    monkeypatch.setattr(vulkan_device._logical.physical, "max_allocations", 4)
    with closing(selection.open_device(0, None)) as device:
        held = []
        with pytest.raises(MemoryError, match="only 4 allocations"):
            for _ in range(4):
                held.append(device.allocate(2 * MIB))
        assert len(device._buffers.live) == 4
        monkeypatch.setattr(device._buffers, "in_place", lambda *_, **__: None)
        device.write(held[0], 0, memoryview(data := bytes(range(256)) * 8192))
        device.read(held[0], 0, memoryview(found := bytearray(len(data))))
        assert found == data
        held.pop().free()
        device.allocate(3 * MIB)


def test_memory_that_cannot_be_mapped_is_given_back(vulkan_device, patch_driver):
    from vkasync.device.vulkan.api import vk

    vulkan_device.finish()  # any call reclaims what was freed
    before = set(vulkan_device._buffers.live)
    patch_driver("vkMapMemory", lambda *_: vk.VK_ERROR_MEMORY_MAP_FAILED)
    assert vulkan_device.map(256, on_device=True) is None
    assert vulkan_device._buffers.live == before


def test_closing_again_in_the_middle_of_the_teardown_keeps_its_order(patch_driver):
    device, destroyed = selection.open_device(0, None), []

    def close_again(real, *arguments):
        real(*arguments)
        device.close()  # as a finalizer or a signal handler may
        destroyed.append("buffer")

    patch_driver("vkDestroyBuffer", close_again)
    patch_driver("vkDestroyDevice", lambda real, *args: destroyed.append("device") or real(*args))
    device.close()
    assert destroyed.index("device") == len(destroyed) - 1 > 0
