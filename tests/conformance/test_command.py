"""The real suite through the real command. CI runs all of it separately; these cover how it reaches devices."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import vkasync as va
from vkasync.conformance import catalogue

RADV = next(Path("/usr/share/vulkan/icd.d").glob("radeon_icd*.json"), None)


def vkasync(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("VKASYNC_")}
    return subprocess.run(
        [sys.executable, "-m", "vkasync", *arguments],
        env=inherited | environment,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )


def only_driver(manifest):
    return {"VK_DRIVER_FILES": str(manifest), "VK_ICD_FILENAMES": str(manifest)}


@pytest.fixture
def conformance(tmp_path):
    def run(arguments, status=0, **environment):
        done = vkasync("conformance", *arguments.split(), "--json", tmp_path / "out.json", **environment)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads((tmp_path / "out.json").read_text())["targets"]

    return run


@pytest.fixture
def needs_lavapipe():
    if not any(device.driver == "llvmpipe" for device in va.devices()):
        pytest.skip("needs lavapipe")


def test_quick_leaves_no_group_out():
    groups = {case.name.partition(".")[0] for case in catalogue.cases_in()}
    assert groups >= {"driver", "language", "scheduler"}
    assert groups == {case.name.partition(".")[0] for case in catalogue.cases_in() if case.quick}


def test_all_reaches_each_width_of_lavapipe(conformance, needs_lavapipe):
    targets = conformance("--device lavapipe --subgroup-size all -k real_width -k lanes_reconverge")
    assert [target["device"]["subgroup_sizes"] for target in targets] == [[4], [8], [16]]
    assert [result["status"] for target in targets for result in target["results"]] == ["passed"] * 6


def test_lavapipe_claiming_32_lanes_fails(conformance, needs_lavapipe):
    (target,) = conformance("--device lavapipe -k real_width", status=1, LP_NATIVE_VECTOR_WIDTH="1024")
    assert "claims a subgroup size of 32 but fails the self-test" in target["results"][0]["detail"]


@pytest.mark.skipif(RADV is None, reason="needs Mesa's RADV")
def test_compile_only_reports_registers_without_hardware(conformance):
    arguments = "--compile-only --device amd --subgroup-size all -k driver.collectives"
    # The validation layer makes calls that a device with no hardware cannot answer.
    targets = conformance(arguments, RADV_FORCE_FAMILY="navi21", VK_INSTANCE_LAYERS="", **only_driver(RADV))
    assert [target["subgroup_size"] for target in targets] == [32, 64]
    for target in targets:
        statistics = target["results"][0]["statistics"]
        assert statistics["VGPRs"] > 0 and statistics["Spilled VGPRs"] == 0


@pytest.mark.parametrize("arguments", ["demo", "conformance -k real_width"])
def test_without_a_driver_the_simulator_is_announced(tmp_path, arguments):
    done = vkasync(*arguments.split(), **only_driver(tmp_path / "none.json"))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "running on the simulator" in done.stderr
    assert "simulator, subgroup size 32" in done.stdout
