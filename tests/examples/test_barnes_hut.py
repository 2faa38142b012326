"""The Barnes-Hut example, against the direct sum."""

import sys

import numpy as np
import pytest

import vkasync as va
from examples import barnes_hut


def with_crowd():
    """The sorting grid cannot tell the last twenty apart."""
    bodies = barnes_hut.disc(60)
    bodies["place"][40:] = bodies["place"][40]
    return bodies


@pytest.mark.parametrize(
    ("bodies", "angle", "least", "most"),
    [(with_crowd(), 0, 0, 1e-4), (barnes_hut.disc(60), 1, 1e-4, 0.05), (barnes_hut.disc(1), 0.5, 0, 0)],
)
def test_a_step(bodies, angle, least, most):
    moved = np.zeros_like(bodies)
    with va.Executor("python") as ex:
        ex.run(barnes_hut.step(barnes_hut.tree_for(ex, len(bodies)), bodies, moved, angle, 0.01))
    assert least <= barnes_hut.error_of(bodies, moved, 0.01) <= most


def test_the_command_draws_a_picture_and_fails_on_a_wrong_answer(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("VKASYNC_DEVICE", "python")
    monkeypatch.setattr(
        sys, "argv", ["", "--bodies", "9", "--steps", "2", "--picture", str(tmp_path / "a.png")]
    )
    barnes_hut.main()
    assert capsys.readouterr().out.startswith("9 bodies")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    monkeypatch.setattr(va.Executor, "run", lambda *_: None)
    with pytest.raises(SystemExit, match="differ"):
        barnes_hut.main()
