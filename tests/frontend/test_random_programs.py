"""Random programs agree with CPython. `python -m tests.random_programs` tries many more."""

import re

import pytest

import vkasync as va
from tests.random_programs import arithmetic, arithmetic_oracle
from tests.random_programs.comparison import Disagreement, compare, load
from tests.random_programs.programs import generate


def outcomes(program, source, folder, **options):
    with va.Executor(**options) as executor:
        return compare(executor, program, load(source, folder / "program.py"))


@pytest.mark.parametrize("seed", range(4))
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


def arithmetic_outcomes(module, source, folder, device):
    with va.Executor(device, 4 if device else None) as executor:
        return arithmetic_oracle.compare(executor, module, load(source, folder / "arithmetic.py"))


@pytest.mark.parametrize("seed", range(len(arithmetic.FAMILIES)))
def test_arithmetic_gives_pythons_value_or_an_error(seed, tmp_path, needs_vulkan):
    module = arithmetic.generate(seed, programs=12, inputs_each=8)
    found = [
        arithmetic_outcomes(module, module.source, tmp_path, each) for each in ("python", "simulator", None)
    ]
    assert found[0] == found[1] == found[2]
    assert found[0][1]["Python's value"] >= 50 and found[0][1]["overflow"]


def test_a_wrapped_result_is_noticed(tmp_path):
    module = arithmetic.generate(0, programs=12)
    source = re.sub(r"(?m)^    return (.*)", r"    return va.i32(\1)", module.source)
    with pytest.raises(Disagreement):
        arithmetic_outcomes(module, source, tmp_path, "python")


def test_a_seed_names_one_program():
    assert generate(7) == generate(7) != generate(8)
