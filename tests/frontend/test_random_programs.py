"""Random programs agree with CPython. `python -m tests.random_programs` tries many more."""

import pytest

import vkasync as va
from tests.random_programs.comparison import Disagreement, compare, load
from tests.random_programs.programs import generate


def outcomes(program, source, folder, **options):
    with va.Executor(**options) as executor:
        return compare(executor, program, load(source, folder / "program.py"))


@pytest.mark.parametrize("seed", range(6))
def test_on_the_simulator(seed, tmp_path):
    program, slice_ms = generate(seed), 1 if seed % 2 else 500
    options = {"device": "simulator", "subgroup_size": 4, "seed": seed, "slice_ms": slice_ms}
    assert outcomes(program, program.device_source, tmp_path, **options)["returned"] >= 10


@pytest.mark.parametrize(("seed", "slice_ms"), [(100, 500), (101, 0.05)])
def test_on_the_default_device(seed, slice_ms, tmp_path, needs_vulkan):
    program = generate(seed, tasks=2)
    assert outcomes(program, program.device_source, tmp_path, slice_ms=slice_ms)["returned"] >= 10


@pytest.mark.parametrize(
    ("right", "wrong"),
    [(" - ", " + "), ("mixed = ", "assert len(data) < 0; mixed = ")],
)
def test_a_wrong_translation_is_noticed(right, wrong, tmp_path):
    program = generate(0)
    source = program.device_source.replace(right, wrong)
    with pytest.raises(Disagreement):
        outcomes(program, source, tmp_path, device="simulator", subgroup_size=4)


def test_a_seed_names_one_program():
    assert generate(7) == generate(7) != generate(8)
