"""Structured arrays, and `va.alloc`."""

from typing import NamedTuple

import numpy as np
import pytest

import vkasync as va
from tests.frontend.language_cases import Cases


class Tag(NamedTuple):
    level: va.u8
    weight: va.f16
    seen: bool


class Body(NamedTuple):
    kind: va.i8
    position: va.vec3
    serial: va.i64
    tag: Tag


class Link(NamedTuple):
    to: int
    cost: va.f64


PACKED = np.dtype(
    [
        ("kind", "i1"),
        ("position", ">f4", 3),
        ("serial", "i8"),
        ("tag", [("level", "u1"), ("weight", "f2"), ("seen", "?")]),
    ]
)
cases = Cases()


def fill_and_check(links, one):
    assert links[2] == (0, 0)
    links[one] = Link(7, 0.5)
    links[1:][one] = (8, links[1].cost * 3)
    links[-one].to += 1
    assert (links[0], links[1], links[2]) == ((0, 0), (7, 0.5), (9, 1.5))


@cases.add
async def records_in_registers(one: int, a: va.Array[int]) -> None:
    fill_and_check(va.local(Link, 3), one)
    points = va.local(va.vec2, 4).reshape(2, 2)
    points[one, 0] += va.vec2(3, 4)
    await va.yield_now()
    assert va.length(points[1][0]) == 5 and points[0, 1] == points[1, 1] == (0, 0)


@cases.add
async def records_in_the_heap(one: int, a: va.Array[int]) -> None:
    fill_and_check(va.alloc(Link, 2 + one), one)
    tags = va.local(Tag, 2)
    tags[one] = Tag(va.u8(256 + one), 0.1, True)
    assert tags[0] == (0, 0, False) and tags[1] == (1, va.f16(0.1), True)


@va.task
async def ones(n: int) -> va.Array[va.u8]:
    made = va.alloc(va.u8, n)
    for i in range(n):
        made[i] += 1
    return made


@va.task
async def drop(made: va.Array[va.u8]) -> None:
    va.free(made)


@cases.add
async def allocations_are_zeroed_and_outlive_their_task(one: int, a: va.Array[int]) -> None:
    for round in range(12):
        n = (0, 1, 24, 25, 4096, 4099)[round // 2]
        made = await ones(n)
        assert len(made) == n and (n == 0 or min(made) == max(made) == 1)
        await drop(made)


@cases.raises(ValueError, "not been freed")
async def freed_twice(one: int, a: va.Array[int]) -> None:
    made = await ones(9)
    await va.join(drop(made), drop(made))


@cases.raises(ValueError, "whole of an array")
async def freed_in_part(one: int, a: va.Array[int]) -> None:
    await drop((await ones(9))[:8])


@cases.raises(ValueError, "from va.alloc")
async def argument_freed(one: int, a: va.Array[int]) -> None:
    va.free(a[2:])


@cases.raises(ValueError, "negative size -1")
async def negative_size(one: int, a: va.Array[int]) -> None:
    await ones(-one)


@cases.raises(va.OutOfFrames, "at most")
async def size_in_bytes_would_wrap(one: int, a: va.Array[int]) -> None:
    va.alloc(Link, one << 28)


@cases.each()
def test_case(which):
    cases.check(which)


@va.task
async def churn(rounds: int, size: int, keep: bool) -> va.Array[int]:
    kept = va.Channel[va.Array[int]](rounds)
    for _ in range(rounds):
        made = va.alloc(int, size)
        if keep:
            await kept.send(made)
        else:
            va.free(made)
    last = va.alloc(int, 3)
    last[1] = 5
    return last[1:]


def test_memory_caps_what_is_allocated_at_once():
    with va.Executor(memory=1 << 20) as ex:
        with pytest.raises(va.OutOfFrames, match="memory="):
            ex.run(churn(100, 10_000, True))
        assert ex.run(churn(100, 10_000, False)).tolist() == [5, 0]
        assert ex.stats.live_frames == 0


@va.task
async def advance(
    bodies: va.Array[Body], moves: va.Array[va.vec3], like: Body
) -> tuple[Body, va.Array[va.vec3]]:
    for i, move in enumerate(moves):
        bodies[i].position += move
        bodies[i].tag.level += like.kind
        moves[i].z = bodies[i].serial >> 40
    return bodies[-1], moves[1:]


def some_bodies(dtype):
    rows = [(-n, (n, 2, 3), n << 40, (250, 0.5, n == 2)) for n in range(3)]
    return np.array(rows, dtype)


@pytest.mark.parametrize("dtype", [PACKED, va.dtype(Body)], ids=["packed", "aligned"])
@pytest.mark.parametrize("resident", [False, True])
def test_structured_arguments(dtype, resident, executor):
    bodies, moves, like = some_bodies(dtype), np.ones((3, 3), np.float32), some_bodies(dtype)[2]
    if resident:
        bodies, moves = executor.array(bodies), executor.array(moves, va.vec3)
    last, rest = executor.run(advance(bodies, moves, like))
    assert last == Body(-2, va.vec3(3, 3, 4), 2 << 40, Tag(248, 0.5, True))
    assert np.asarray(bodies)["tag"].tolist() == [(248, 0.5, False), (248, 0.5, False), (248, 0.5, True)]
    assert list(map(tuple, np.asarray(rest).tolist())) == [(1, 1, 1), (1, 1, 2)]


@pytest.fixture(scope="module")
def executor():
    with va.Executor() as ex:
        yield ex


def test_fields_outside_a_view_are_left_alone(executor):
    wide = np.zeros(3, [("kind", "i1"), ("other", "i1"), *PACKED.descr[1:]])
    wide["other"], wide["tag"]["level"] = 9, 5
    executor.run(advance(wide[list(Body._fields)], np.ones(3, va.dtype(va.vec3)), some_bodies(PACKED)[1]))
    assert wide["other"].tolist() == [9] * 3 and wide["tag"]["level"].tolist() == [4] * 3


def test_a_read_only_array_that_is_left_as_it_was_is_accepted(executor):
    bodies = some_bodies(PACKED)
    bodies.flags.writeable = False
    assert executor.run(advance(bodies, np.ones((0, 3), np.float32), bodies[0]))[0].kind == -2


def test_the_wrong_fields_are_named(executor):
    bodies, moves = some_bodies(PACKED), np.ones((3, 3), np.float32)
    with pytest.raises(TypeError, match=r"kind: int8.*not of \(to: int32, cost: float64\).*va.dtype\(Body\)"):
        executor.run(advance(np.zeros(3, va.dtype(Link)), moves, bodies[0]))
    with pytest.raises(TypeError, match="last dimension is 3"):
        executor.run(advance(bodies, moves[:, :2], bodies[0]))


def test_device_arrays_of_structs(executor):
    links = executor.array([Link(1, 0.5), Link(2, 0.25)])
    links[0] = Link(3, 4)
    assert links.dtype == va.dtype(Link) and links.numpy().tolist() == [(3, 4), (2, 0.25)]
    assert executor.zeros((2, 5), Body).nbytes == 10 * 32
    with pytest.raises(TypeError, match="do not fill"):
        executor.array(np.ones(5), va.vec2)
