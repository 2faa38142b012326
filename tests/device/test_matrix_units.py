"""Which matrix units are chosen, and that wrong ones are not used."""

from dataclasses import replace

import pytest

import vkasync as va
from vkasync.device import matrix_test
from vkasync.device.simulator import INFO, Simulator, matrices
from vkasync.executor.dispatching import backend
from vkasync.executor.programs import Variant
from vkasync.ir.nodes import Type
from vkasync.ir.tiles import MatrixUnits
from vkasync.spirv_gen import Feature, Target, generate


@pytest.fixture(autouse=True)
def forget_findings(monkeypatch):
    monkeypatch.setattr(matrix_test, "_findings", {})


@pytest.mark.parametrize("width", matrices.UNITS)
def test_each_vendors_shape_passes_with_a_valid_module(width, monkeypatch, needs_spirv_val):
    build = Simulator.build
    monkeypatch.setattr(
        Simulator, "build", lambda self, kernel: generate(kernel, Target()) and build(self, kernel)
    )
    assert matrix_test.matrix_units_work(Simulator(width))


def test_units_that_ignore_the_order_in_memory_fail(monkeypatch):
    monkeypatch.setattr(matrices, "_checked", lambda place: place._replace(by_columns=False))
    with pytest.warns(RuntimeWarning, match="a product of f16 matrices is wrong"):
        assert not matrix_test.matrix_units_work(Simulator(32))


def test_units_that_repeat_elements_are_left_alone(monkeypatch):
    dealt = matrices._dealt
    monkeypatch.setattr(matrices, "_dealt", lambda *key: [2 * each for each in dealt(*key)])
    assert not matrix_test.matrix_units_work(Simulator(32))


def test_the_choice_among_a_drivers_shapes(needs_vulkan):
    from vkasync.device.vulkan.matrices import best_units, is_known_to_be_bad

    hopper = [(kind, 16, *rest) for kind in (Type.F16, Type.BF16) for rest in ((8, 8), (16, 16), (8, 16))]
    assert best_units([*hopper, (Type.F16, 32, 32, 16)]) == MatrixUnits(16, 16, 16, (Type.F16, Type.BF16))
    assert best_units([(Type.F16, 4, 4, 4)]) is None
    intel, amd = replace(INFO, vendor="Intel"), replace(INFO, vendor="AMD", driver="AMD proprietary driver")
    assert is_known_to_be_bad(intel, True) and not is_known_to_be_bad(
        replace(intel, subgroup_sizes=(16, 32)), True
    )
    assert is_known_to_be_bad(amd, False) and not is_known_to_be_bad(amd, True)
    assert not is_known_to_be_bad(replace(amd, driver="radv"), False)


@va.task(scope="subgroup")
async def squared(a: va.Array2[va.f16]) -> float:
    t = va.tile.load(a, (0, 0), (16, 16))
    return (t @ t).sum()


@pytest.mark.parametrize("cause", ["none", "fault", "setting"])
def test_a_program_is_linked_without_units_that_are_not_to_be_used(needs_vulkan, monkeypatch, cause):
    if cause == "fault":
        monkeypatch.setattr(backend, "matrix_units_work", lambda device: False)
    monkeypatch.setenv("VKASYNC_MATRIX_UNITS", "0" if cause == "setting" else "")
    with va.Executor(0) as ex:
        device = ex._backend.connection.device
        if device.traits.matrix_units is None or not matrix_test.matrix_units_work(device):
            pytest.skip("needs matrix units, as lavapipe 26 has at width 8")
        program = ex._backend.translate(squared, Variant({}, False, False)).program
    assert (Feature.MATRICES in program.kernel.module.features) == (cause == "none")
