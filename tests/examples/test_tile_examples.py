"""Each example checks its own result against NumPy."""

import sys

import pytest

from examples import attention, experts_f16, matmul


@pytest.mark.parametrize(
    ("example", "device", "arguments"),
    [
        (matmul, "python", "--rows 33 --depth 40 --columns 35"),
        (attention, "python", "--sequences 2 --longest 19 --heads 1 --size 16"),
        (experts_f16, "simulator", "--experts 3 --width 8 --hidden 8 --tokens 5"),
    ],
)
def test_it_agrees_with_numpy(example, device, arguments, monkeypatch, capsys):
    monkeypatch.setenv("VKASYNC_DEVICE", device)
    monkeypatch.setenv("VKASYNC_SUBGROUP_SIZE", "16")
    monkeypatch.setattr(sys, "argv", [example.__name__, *arguments.split()])
    example.main()
    assert "agree with NumPy" in capsys.readouterr().out
