"""Which phases are queued. The conformance suite's `queued_phases` has what a crew must get right."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import vkasync as va
from vkasync.device import tuning
from vkasync.executor.dispatching import backend
from vkasync.executor.dispatching.launcher import Launcher
from vkasync.link import pipeline
from vkasync.passes.split import StateMachines


@va.task
async def bump(a: va.Array[int], by: int, i: int) -> None:
    a[i] = (a[i] * 3 + by) % 1009


@va.task(scope="subgroup")
async def bump_all(a: va.Array[int], by: int) -> None:
    for i in va.subgroup.range(len(a)):
        a[i] = (a[i] * 3 + by) % 1009


@va.task
async def unless_odd(a: va.Array[int], by: int) -> int:
    if by % 2:
        return 1
    await va.each(bump_all(a[i : i + 7], by) for i in range(0, len(a), 7))
    return 2


@va.task
async def with_jumps(a: va.Array[int], steps: int) -> float:
    by, wide, ratio, is_late = 0, va.i64(1) << 40, 1.0, False
    while True:
        by += await unless_odd(a, by)
        if by % 5 == 0:
            continue
        await va.each(bump(a, by + is_late + int(wide >> 40), i) for i in range(len(a)))
        if by > steps:
            break
        wide, ratio, is_late = wide + (1 << 39), ratio * 1.5, by > 9
    return ratio


@va.task
async def with_calls(a: va.Array[int], steps: int) -> int:
    for step in range(steps):
        await va.each(bump(a, step, i) for i in range(len(a)))
        await unless_odd(a[1:], step)
    await bump_all(a, 1)  # the same subgroup task, with no crew
    return 0


@va.task
async def reads_between(a: va.Array[int], steps: int) -> None:
    for _ in range(steps):
        by = a[0]
        await va.each(bump(a, by, i) for i in range(len(a)))


@va.task
async def needs_totals(a: va.Array[int], steps: int) -> None:
    for _ in range(steps):
        by = await va.sum(x for x in a)
        await va.each(bump(a, by, i) for i in range(len(a)))


@va.task
async def catches(a: va.Array[int], steps: int) -> int:
    step = 0
    try:
        for step in range(steps):
            await va.each(bump(a, 0, i) for i in range(len(a) + (step == 7)))
    except IndexError:
        return step
    return -1


async def bump_and_check(a: va.Array[int], by: int) -> None:
    await bump_all(a, by)
    assert by != 7


@va.task
async def checks_after_an_item(a: va.Array[int], steps: int) -> None:
    for step in range(steps):
        await va.each(bump_and_check(a[i : i + 7], step) for i in range(0, len(a), 7))


def unless_seven(by: int) -> int:
    if by == 7:
        raise AssertionError
    return by


@va.task
async def raises_before_an_item(a: va.Array[int], steps: int) -> None:
    for step in range(steps):
        await va.each(bump_all(a[i * i * 9 : (i + 1) ** 2 * 9], unless_seven(step)) for i in range(3))


@pytest.mark.parametrize(("task", "most"), [(checks_after_an_item, 8), (raises_before_an_item, 7)])
def test_an_item_raises_only_in_its_turn(task, most):
    expected = [np.arange(81, dtype=np.int32)]
    for step in range(8):
        expected.append((expected[-1] * 3 + step) % 1009)
    for seed in range(3):
        with va.Executor("simulator", 4, 3, seed=seed) as ex:
            a = ex.array(expected[0])
            with pytest.raises(AssertionError):
                ex.run(task(a, 9))
            assert ((a.numpy() == expected[7]) | (a.numpy() == expected[most])).all()


@va.task
async def in_eight_parts(a: va.Array2[int], steps: int) -> None:
    for _ in range(steps):
        await va.each(bump_all(row, 0) for row in a)


@pytest.mark.parametrize("slice_ms", [5, 10, 20])
def test_no_ticket_runs_twice_when_a_narrow_dispatch_is_followed_by_a_wide_one(monkeypatch, slice_ms):
    start, widths = Launcher.start, iter([(1, False)])
    monkeypatch.setattr(Launcher, "start", lambda *given: start(*given[:4], *next(widths, given[4:])))
    a = np.ones((8, 200), np.int32)
    with va.Executor("simulator", 4, 8, seed=1, slice_ms=slice_ms) as ex:
        ex.run(in_eight_parts(a, 6))
    assert (a == 3**6).all()


@va.task
async def parity(depth: va.Const[int], x: int) -> int:
    return x & 1 if depth < 2 else await parity(depth - 1, x) ^ await parity(depth - 2, x + 1)


@va.task
async def calls_a_huge_tree(a: va.Array[int], steps: int) -> None:
    for step in range(steps):
        by = await parity(60, step)
        await va.each(bump(a, by, i) for i in range(len(a)))


def test_the_copy_of_a_stretch_has_a_limit():
    assert "<crew>" not in {state.task for state in va.compile(calls_a_huge_tree).states}


def _run(task, *device, **options):
    """Also says whether the program has a crew."""
    a = np.arange(50, dtype=np.int32)
    with (
        va.Executor(*device, **options) as ex,
        mock.patch.object(pipeline, "StateMachines", wraps=StateMachines) as split,
    ):
        result, stats = ex.run(task(a, 20)), ex.stats
    assert stats.live_frames == 0
    seen = result if task is catches else (result, a.tolist(), stats.tasks)  # a failure drops some items
    return any(each.name == "<crew>" for each in split.call_args.args[0]), seen


@pytest.mark.parametrize(
    ("task", "is_queued"),
    [(with_jumps, True), (with_calls, True), (reads_between, False), (needs_totals, False), (catches, False)],
)
def test_a_queue_changes_nothing_that_a_program_can_see(monkeypatch, task, is_queued):
    has_crew, seen = _run(task, "simulator", 8, 3, seed=1)
    monkeypatch.setattr(tuning, "SIMULATOR", replace(tuning.SIMULATOR, fewest_queued_phases=0))
    assert has_crew == is_queued
    assert _run(task, "simulator", 8, 3) == (False, seen)


def test_a_crew_on_a_real_driver(monkeypatch, needs_vulkan):
    """CPU drivers have none by default, so nothing else runs its SPIR-V without a GPU."""
    _, seen = _run(with_jumps, "simulator", 4, 1)
    small = {"fewest_queued_phases": 2, "most_queued_phases": 15, "polls_at_gate": 64}
    monkeypatch.setattr(backend, "tuning_for", lambda *given: replace(tuning.tuning_for(*given), **small))
    assert _run(with_jumps, 0) == (True, seen)
