import sys

from examples import branch_and_bound


def test_the_tour_is_as_short_as_the_references(monkeypatch, capsys):
    monkeypatch.setenv("VKASYNC_DEVICE", "simulator")
    monkeypatch.setenv("VKASYNC_SUBGROUP_SIZE", "4")
    monkeypatch.setattr(sys, "argv", ["branch_and_bound", "5"])
    assert branch_and_bound.main() == 0
    assert capsys.readouterr().out.startswith("length ")
    assert branch_and_bound.shortest_length([[0, 1, 9], [9, 0, 1], [1, 9, 0]]) == 3
