"""Interleavings, stale loads, and waits that never end."""

import pytest

from tests.device.simulator.kernels import Builder, zeros
from vkasync.device.simulator import EndlessWait, watchdog
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Type


def arrivals(seed, turns=6):
    """The workgroup that took each ticket."""
    k = Builder()
    with k.repeat(turns):
        with k.when(k.op(Op.EQ, k.lane, 0)):
            k.store(1, k.access(Op.ATOMIC_ADD, 0, 0, 1), k.workgroup)
        k.do(Op.SYNC_LANES)
    return tuple(k.run(zeros(1), 4 * turns, workgroups=4, seed=seed)[1].tolist())


def test_without_a_seed_workgroups_take_equal_turns():
    order = arrivals(None, turns=64)
    assert order == arrivals(None, turns=64)
    assert [order[:128].count(workgroup) for workgroup in range(4)] == [32] * 4


def test_a_seed_repeats_and_seeds_differ():
    orders = [arrivals(seed) for seed in range(32)]
    assert orders == [arrivals(seed) for seed in range(32)]
    assert list(orders[0]) == sorted(orders[0]) and orders[1] == orders[0][::-1]
    assert len(set(orders)) > 20


def test_a_workgroup_can_stall_between_any_two_accesses():
    k = Builder()
    with k.only(0):
        before = k.access(Op.ATOMIC_ADD, 0, 0, 0)
        k.store(1, 0, k.op(Op.SUB, k.access(Op.ATOMIC_ADD, 0, 0, 0), before))
    with k.only(0, 1), k.repeat(500):
        k.access(Op.ATOMIC_ADD, 0, 0, 1)
    assert any(k.run(zeros(1), 1, workgroups=2, seed=seed)[1][0] > 300 for seed in range(4, 800, 8))


def test_lanes_interleave_so_that_an_update_can_be_lost():
    k = Builder()
    k.access(Op.ATOMIC_STORE, 0, 0, k.op(Op.ADD, k.access(Op.ATOMIC_LOAD, 0, 0), 1))
    totals = {k.run(zeros(1), seed=seed)[0][0] for seed in range(40)}
    assert {1, 4} <= totals


@pytest.mark.parametrize("synchronised", [False, True])
def test_loads_are_stale_only_where_nothing_orders_them(synchronised):
    k = Builder()
    with k.only(0):
        k.access(Op.ATOMIC_STORE, 0, 0, 1)
    k.do(Op.SYNC_LANES) if synchronised else k.op(Op.ANY, ir.TRUE)
    with k.repeat(50) as turn:
        k.store(1, k.op(Op.ADD, k.op(Op.MUL, k.lane, 50), turn), k.access(Op.ATOMIC_LOAD, 0, 0))
    runs = [k.run(zeros(1), 200, seed=seed)[1].reshape(4, 50).tolist() for seed in range(40)]
    assert any(0 in seen for run in runs for seen in run) != synchronised
    for run in runs:
        assert 0 not in run[0]
        assert all(seen == sorted(seen) and seen[-1] == 1 for seen in run)


def waiting_kernel(setter, counts=False):
    k = Builder()
    spins = k.op(Op.COPY, 0)
    with k.only(0), k.loop():  # the wait
        k.break_if(k.op(Op.EQ, k.access(Op.ATOMIC_LOAD, 0, 0), 1))
        k.op(Op.ADD, spins, int(counts), into=spins)
    with k.only(*setter):
        k.access(Op.ATOMIC_STORE, 0, 0, 1)
    return k


@pytest.mark.parametrize("setter", [(0, 1), (1, 0)], ids=["workgroup", "lane"])
def test_a_wait_on_another_invocation_is_caught(setter):
    k = waiting_kernel(setter)
    for seed in (None, 1, 3, 4):
        assert k.run(zeros(1), workgroups=2, seed=seed)[0].tolist() == [1]
    with pytest.raises(EndlessWait, match=r"(?s)1 more cannot start.*# the wait.*ATOMIC_LOAD"):
        k.run(zeros(1), workgroups=2, seed=0)


def test_a_wait_that_counts_is_caught_when_patience_ends(monkeypatch):
    monkeypatch.setattr(watchdog, "PATIENCE", 30_000)
    with pytest.raises(EndlessWait):
        waiting_kernel((0, 1), counts=True).run(zeros(1), workgroups=2, seed=0)


def test_a_spin_lock_that_nobody_frees_is_caught_with_all_resident():
    k = Builder()
    with k.loop():
        k.break_if(k.op(Op.ANY, k.op(Op.EQ, k.access(Op.ATOMIC_EXCHANGE, 0, 0, 1), 2)))
    with pytest.raises(EndlessWait):
        k.run(zeros(1), workgroups=2, width=32)


def test_long_bounded_polling_is_no_wait():
    k = Builder()
    with k.only(0), k.repeat(100_000):
        k.access(Op.ATOMIC_LOAD, 0, 0)
    with k.only(0, 1):
        k.store(0, 1, 1)
    assert k.run(zeros(2), workgroups=2, seed=0)[0].tolist() == [0, 1]


def test_polling_while_working_in_a_buffer_is_no_wait(monkeypatch):
    monkeypatch.setattr(watchdog, "PATIENCE", 1)
    k = Builder()
    stack = ir.Buffer("stack", Type.U32, 1, shared=True)
    with k.only(0):
        with k.repeat(60_000) as turn:
            k.access(Op.ATOMIC_LOAD, 0, 0)
            k.store(stack, 0, turn)
        k.store(0, 0, k.load(stack, 0))
    assert k.run(zeros(1), seed=0)[0].tolist() == [59_999]
