"""Loops that suspend in every round."""

import pytest

import vkasync as va
from vkasync.ir import nodes as ir
from vkasync.link import program


@va.task
async def next_odd(n: int) -> int:
    return n + 1 | 1


@va.task
async def leaves_anywhere(n: int, before: int, between: int, after: int) -> int:
    total = 0
    for _ in range(2):
        step = 0
        while step < n:
            if step == before:
                break
            total += await next_odd(step)
            for k in range(step):
                total += k
            if step == between:
                return -total
            total += 100 * await next_odd(total % 5)
            if step == after:
                break
            step += 1
        else:
            total += 10_000
    return total


def in_python(n, before, between, after):
    total = 0
    for _ in range(2):
        for step in range(n):
            if step == before:
                break
            total += (step + 1 | 1) + sum(range(step))
            if step == between:
                return -total
            total += 100 * (total % 5 + 1 | 1)
            if step == after:
                break
        else:
            total += 10_000
    return total


@pytest.mark.parametrize("device", ["simulator", None])
def test_they_can_be_left_on_either_side_of_an_await(device):
    with va.Executor(device) as ex:
        for n in 0, 1, 40:
            for ends in (-1, -1, -1), (0, -1, -1), (3, -1, -1), (-1, 2, -1), (-1, -1, 0), (-1, -1, 30):
                assert ex.run(leaves_anywhere(n, *ends)) == in_python(n, *ends)


def test_a_recursive_range_has_no_loop(monkeypatch):
    @va.task
    async def leaves(depth: int) -> int:
        return 1 if depth == 0 else await va.sum(leaves(depth - 1) for _ in range(3))

    cases, add_stepping = [], program.add_stepping

    def record(options, machines):
        cases.extend(machines.cases)
        return add_stepping(options, machines)

    monkeypatch.setattr(program, "add_stepping", record)
    assert va.run(leaves(3), device="simulator") == 27
    assert cases and not any(isinstance(each, ir.Loop) for case in cases for each in ir.walk(case.body))
