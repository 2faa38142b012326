"""A driver's time grows faster than a module, so code that many places need must stand once."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import vkasync as va
from tests.random_programs.comparison import load
from vkasync.executor.compile import link_for, portable_options
from vkasync.ir.nodes import Instr, Op, walk
from vkasync.passes import growth
from vkasync.shaders import heap


def linked(call):
    options = portable_options(4)
    return link_for(call, replace(options, traits=replace(options.traits, target=None)))


def instructions(program):
    return [each for each in walk(program.kernel.body) if isinstance(each, Instr)]


@va.task
async def produce(channel: va.Channel[int]) -> None:
    while True:
        await channel.send(1)


@va.task
async def select_and_cancel() -> int:
    a, b, c = va.Channel[int](), va.Channel[int](), va.Channel[int]()
    async with va.TaskGroup() as group:
        group.spawn(produce(a))
        _, item = await va.select(a.recv(), b.recv(), c.recv())
        group.cancel()
    return item


def test_selecting_and_cancelling_need_one_wait_no_range_and_one_free_for_all_tasks():
    program = linked(select_and_cancel())
    starts = Counter(state.task for state in program.states if not state.frame)
    assert (starts["wait"], starts["<range>"]) == (1, 0)
    frees = [each.span for each in instructions(program) if each.span.function == "free"]
    callers = {span.caller.function for span in frees}
    assert "free_released" in callers and "free_block" not in callers and len(callers) <= 3


def chain(length, carried):
    """Tasks that each await the next, while they keep so many words. The last one waits for an item."""

    @va.task
    async def link(channel: va.Channel[int], seed: int, left: va.Const[int]) -> int:
        kept = tuple(seed * (at + 2) for at in va.static_range(carried))
        if left == 0:
            return await channel.recv() + sum(kept)
        return await link(channel, seed + 1, left - 1) + sum(kept)

    @va.task
    async def send_late(channel: va.Channel[int]) -> None:
        await va.yield_now()
        await channel.send(1000)

    @va.task
    async def root(seed: int) -> int:
        channel = va.Channel[int]()
        async with va.TaskGroup() as group:
            group.spawn(send_late(channel))
            return await link(channel, seed, length)

    return root(1)


@pytest.mark.parametrize(("length", "carried", "promotes"), [(0, 1, False), (2, 5, False), (9, 5, True)])
def test_only_deep_stacks_need_promotion_where_nothing_forks(length, carried, promotes):
    call = chain(length, carried)
    assert any(each.span.function == "promote" for each in instructions(linked(call))) == promotes
    expected = 1000 + sum(range(1, length + 2)) * sum(range(2, carried + 2))
    assert va.run(call, device="simulator", subgroup_size=4) == expected


@va.task
async def shared_set() -> int:
    seen: set[int] = set()
    await va.each(seen.add(n) for n in range(100))
    return len(seen)


def test_allocating_is_preempted_only_between_attempts():
    """A task that resumed on another lane in the middle of one would overwrite that lane's free list."""
    states = [*linked(select_and_cancel()).states, *linked(shared_set()).states]
    places = {state.span.function for state in states if state.span.file == heap.__file__}
    assert places - {"clear_local", "free_local"} == {"allocate_local", "allocate_in_task"}


@va.task
async def same(x: int) -> int:
    return x


@va.task
async def many_awaits(a: int, b: int, c: int, rounds: va.Const[int]) -> int:
    for _ in range(2):
        for step in va.static_range(rounds):
            for _ in range(a & 255):  # it is preempted here too, with a longer frame
                b = va.i32(b * 3 + c)
            if b & 1:
                c ^= await same(step)
            a = va.i32(a + await same(b))
    return a ^ b ^ c


def on_the_host(a, b, c, rounds):
    for step in [*range(rounds)] * 2:
        for _ in range(a & 255):
            b = b * 3 + c
        c ^= step if b & 1 else 0
        a += b
    return int(np.uint32((a ^ b ^ c) % 2**32).astype(np.int32))


def test_more_awaits_add_no_code_for_frames():
    def stack_accesses(rounds):
        found = instructions(linked(many_awaits(0, 0, 0, rounds)))
        return sum(
            each.op in (Op.LOAD, Op.STORE) and getattr(each.buffer, "name", "") == "stack" for each in found
        )

    # A round has three suspensions, but adds only a store and a load for each of its loop's two variables.
    assert stack_accesses(6) - stack_accesses(2) <= 4 * 4
    assert va.run(many_awaits(200, 5, 9, 6), device="simulator", subgroup_size=4) == on_the_host(200, 5, 9, 6)


def test_the_loop_passes_stop_at_their_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(growth, "MOST_ADDED_STATEMENTS", 1)
    loop = "total = 0\n    for i in range(len(a)):\n        total ^= a[i]\n    return total"
    tasks = [f"@va.task\nasync def t{n}(a: va.Array[int]) -> int:\n    {loop}\n" for n in range(3)]
    root = "@va.task\nasync def main(a: va.Array[int]) -> int:\n    return await t0(a) ^ await t1(a) ^ await t2(a)"
    main = load("\n".join(["import vkasync as va", *tasks, root]), tmp_path / "loops.py")
    loads = Counter(
        each.span.function for each in instructions(linked(main(np.zeros(1, np.int32)))) if each.element
    )
    assert loads["t0"] > loads["t1"] == loads["t2"] == 1
