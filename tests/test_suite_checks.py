"""The checks that conftest.py puts behind every test can fail."""

import shutil

import pytest

from tests.hand_built import ROOT, counting_kernel, run_python
from vkasync.ir import spirv_spec as spec
from vkasync.ir.nodes import Break, Kernel
from vkasync.ir.validate import InvalidIR
from vkasync.spirv_gen import Target, generate


def test_invalid_ir_fails():
    with pytest.raises(InvalidIR):
        generate(Kernel([Break()], 8), Target())


def test_invalid_spirv_fails(needs_spirv_val, monkeypatch):
    monkeypatch.setattr(spec, "OpReturn", spec.OpFunctionEnd)
    with pytest.raises(pytest.fail.Exception, match="spirv-val rejects"):
        generate(counting_kernel(8), Target())


def test_a_message_of_the_validation_layer_fails_its_test(needs_validation_layer, needs_vulkan, tmp_path):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "test_planted.py").write_text(PLANTED)
    output = run_python(f"import pytest; pytest.main(['-q', {str(tmp_path)!r}])")
    assert "the validation layer reports" in output
    assert "VUID-vkDestroyDevice-device-" in output
    assert "1 failed, 1 passed" in output


PLANTED = """
from vkasync.device.selection import open_device

def test_leaks_a_buffer():
    device = open_device(0, None)
    device._buffers.live.pop()
    device.close()

def test_does_not():
    open_device(0, None).close()
"""
