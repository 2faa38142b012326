"""How seconds become a dispatch's budget, and how that rate is learnt where the device has no clock."""

from types import SimpleNamespace

import numpy as np
import pytest

from vkasync.device.tuning import Pace
from vkasync.shaders.tuning import GPU


def pace_with(clock_rate, forks=False, is_local=False):
    target = SimpleNamespace(clock_is_local=is_local)
    traits = SimpleNamespace(clock_rate=clock_rate, loop_cap=None, memory_bytes=1 << 30, target=target)
    return Pace(SimpleNamespace(info=SimpleNamespace(kind="integrated"), traits=traits), 1, forks=forks)


def slices_at(pace, rate, slice_seconds, count, delay=1e-4, can_stop=False):
    """The lengths of that many dispatches which use up their budgets."""
    lengths = []
    for _ in range(count):
        spent = pace.budget(slice_seconds) + 16
        lengths.append(spent / rate)
        pace.observe(spent, lengths[-1] + delay, ran_out=True, is_exact=delay < 1e-3, can_stop=can_stop)
    return lengths


@pytest.mark.parametrize("can_stop", [False, True])
@pytest.mark.parametrize("true_rate", [3e5, 1e7, 1e9])
@pytest.mark.parametrize(
    ("slice_seconds", "delay"), [(0.5, 1e-4), (0.002, 1e-4), (0.1, 0.006), (0.002, 0.006)]
)
def test_the_learned_rate_neither_overshoots_nor_sticks_low(true_rate, slice_seconds, delay, can_stop):
    lengths = slices_at(pace_with(None), true_rate, slice_seconds, 40, delay, can_stop)
    assert max(lengths) <= slice_seconds
    assert min(lengths[15:]) >= (0.3 * slice_seconds if delay < slice_seconds else lengths[0])


@pytest.mark.parametrize("measured", [1e8, 1.9e9])
def test_a_subgroup_clock_that_was_measured_on_a_busy_gpu_is_corrected(measured):
    pace = pace_with(measured, is_local=True)
    assert pace.could_learn_from(0.002, ran_out=True)
    lengths = slices_at(pace, 2e9, 0.02, 6, can_stop=True)
    assert max(lengths) < 0.02 and min(lengths[3:]) > 0.014


def test_a_subgroup_clock_is_corrected_although_every_round_outlasts_the_budget():
    pace = pace_with(1e8, is_local=True)
    for _ in range(2):
        pace.observe(1_000_000, 0.0005, ran_out=True, is_exact=True, can_stop=True)
    assert pace.budget(0.002) > 2_000_000


@pytest.mark.parametrize(
    ("spent", "seconds", "can_stop"),
    [(3 << 30, 0.005, True), (1.5e8, 0.005, True), (1.5e8, 0.04, False), (2e4, 0.2, True)],
    ids=["large jump", "small jump", "plausible jump that nobody could stop", "another process's turn"],
)
def test_a_misleading_dispatch_leaves_a_subgroup_clock_as_it_was_measured(spent, seconds, can_stop):
    pace = pace_with(1e9, is_local=True)
    budget = pace.budget(0.1)
    pace.observe(spent, seconds, ran_out=spent >= budget, is_exact=True, can_stop=can_stop)
    assert pace.budget(0.1) == budget


def test_short_dispatches_on_an_empty_device_do_not_lengthen_the_next_long_one():
    pace = pace_with(None)
    usual = slices_at(pace, 2e6, 0.02, 10)[-1]
    for _ in range(100):
        pace.observe(5000, 5e-4, ran_out=False, is_exact=True, can_stop=False)
    assert slices_at(pace, 2e6, 0.02, 1) == [pytest.approx(usual, rel=0.02)]


@pytest.mark.parametrize(("can_stop", "share"), [(False, 0.45), (True, 0.85)])
def test_the_learned_rate_follows_work_that_grows_dearer(can_stop, share):
    pace = pace_with(None)
    slices_at(pace, 4e6, 0.02, 10, can_stop=can_stop)
    assert share < slices_at(pace, 2.5e6, 0.02, 2, can_stop=can_stop)[1] / 0.02 < share + 0.05


def test_the_budget_stays_the_same_while_the_work_varies_a_little():
    pace, budgets = pace_with(None), []
    for rate in np.random.default_rng(0).uniform(1.9e6, 2.1e6, 200):
        slices_at(pace, rate, 0.02, 1, can_stop=True)
        budgets.append(pace.budget(0.02))
    assert len(set(budgets[20:])) <= 3 and budgets[-1] > 0.8 * 0.02 * 2e6


@pytest.mark.parametrize("seconds", [1e-5, 1e-3, 1.1e-3, 0.02])
@pytest.mark.parametrize("ran_out", [False, True])
def test_a_dispatch_is_timed_only_if_that_could_change_the_rate(seconds, ran_out):
    budgets = set()
    for spent in (1, 10**6):
        (pace := pace_with(None)).observe(spent, seconds, ran_out=ran_out, is_exact=True, can_stop=True)
        budgets.add(pace.budget(1))
    assert pace.could_learn_from(seconds, ran_out=ran_out) == (budgets != {pace_with(None).budget(1)})
    assert not pace_with(1e9).could_learn_from(seconds, ran_out=ran_out)


def test_a_dispatch_lingers_before_any_rate_is_learned():
    assert pace_with(None).idle_budget(2e-4) > 50 * 16 > pace_with(None).budget(2e-4)
    assert pace_with(1e5).idle_budget(2e-4) == pace_with(1e5).budget(2e-4) + 1


def test_a_program_that_forks_lingers_for_fewer_of_its_longer_rounds():
    alone, forking = (pace_with(None, forks).idle_budget(0.04) for forks in (False, True))
    assert alone == pytest.approx(GPU.idle_looks * forking, rel=0.01)


@pytest.mark.parametrize("true_rate", [1e5, 3e8])
def test_the_time_of_lingering_is_learned_from_waiting_and_not_from_tasks(true_rate):
    pace = pace_with(None)
    first = pace.idle_budget(0.04)
    pace.observe_lingering(first, first / true_rate, first)
    learned = pace.idle_budget(0.04)
    assert learned / true_rate == pytest.approx(0.04, rel=0.01)
    slices_at(pace, 2e7, 0.02, 10)
    pace.observe_lingering(10 * learned, 10 * learned / 2e7, learned)
    assert pace.idle_budget(0.04) == learned


def test_delays_around_brief_waits_do_not_shorten_them():
    pace = pace_with(None)
    first = pace.idle_budget(2e-4)
    for delay in (2e-4, 2e-3, 0.03):
        pace.observe_lingering(first, 2e-4 + delay, first)
    assert pace.idle_budget(2e-4) == first
    pace.observe_lingering(first, 1e-4, first)
    assert pace.idle_budget(2e-4) == pytest.approx(2 * first, rel=0.01)
