"""Views with steps, slices on every axis and `.T` name the elements that NumPy's do."""

import random
from typing import NamedTuple

import numpy as np
import pytest

import vkasync as va
from vkasync.executor.strided_views import view_within

SHAPE = (4, 5, 6)
DEVICES = [{"device": "simulator", "subgroup_size": 4}, {"device": "python"}]
on_each_device = pytest.mark.parametrize("options", DEVICES, ids=lambda options: options["device"])

#: Each takes an array of `SHAPE`, two bounds and two steps, and gives a view of two dimensions.
FORMS = (
    lambda a, i, j, s, t: a[1, i:j:s, ::t],
    lambda a, i, j, s, t: a[i::s, -1, :j:t],
    lambda a, i, j, s, t: a[..., 2][::-1, i:j],
    lambda a, i, j, s, t: a[:, i:j][2],
    lambda a, i, j, s, t: a.T[i:j:s, ::t, 3].T[::2],
    lambda a, i, j, s, t: a[::s][::t][0].T[j:i:-1],
    lambda a, i, j, s, t: a[2, None, i:j:s, 4],
    lambda a, i, j, s, t: a[2, 3, ::s, None],
    lambda a, i, j, s, t: a.reshape(-1)[::-2].reshape(6, 10)[i:j:s, ::t],
    lambda a, i, j, s, t: a[3] if i < j else a[:, 1, ::s],
)


@va.task
async def visit(view: va.Array2[int], seen: va.Array[int]) -> tuple[int, int]:
    await va.yield_now()
    for row, items in enumerate(view):
        for column, item in enumerate(items):
            seen[row * view.shape[1] + column] = item
            view[row, column - view.shape[1]] += 1000
    return view.shape[0], view.shape[1]


@va.task
async def sliced(
    which: int, a: va.Array3[int], seen: va.Array[int], i: int, j: int, s: int, t: int
) -> tuple[int, int]:
    for index, form in enumerate(FORMS):
        if index == which:
            view = form(a, i, j, s, t)
            await va.yield_now()
            return await visit(view, seen)
    return -1, -1


@on_each_device
def test_random_slices_agree_with_numpy(options):
    rng = random.Random(1)
    bounds, steps = [*range(-8, 9), 2**31 - 1, -(2**31)], [1, -1, 2, -2, 3, -3, 2**31 - 1, -(2**31)]
    with va.Executor(**options) as ex:
        for which in [*range(len(FORMS))] * 6:
            numbers = (*rng.choices(bounds, k=2), *rng.choices(steps, k=2))
            a, seen = np.arange(120, dtype=np.int32).reshape(SHAPE), np.zeros(120, np.int32)
            view = FORMS[which](expected := a.copy(), *numbers)
            assert ex.run(sliced(which, a, seen, *numbers)) == view.shape, (which, numbers)
            assert seen[: view.size].tolist() == view.ravel().tolist(), (which, numbers)
            view += 1000
            assert np.array_equal(a, expected), (which, numbers)
        with pytest.raises(ValueError, match="slice step cannot be zero"):
            ex.run(sliced(0, a, seen, 0, 1, 0, 1))


class Pair(NamedTuple):
    left: va.Array[int]
    right: va.Array[int]


@va.task
async def product(pair: Pair, i: int) -> int:
    return pair.left[i] * pair.right[i]


@va.task
async def halving(x: va.Array[int]) -> int:
    if len(x) == 1:
        return x[0]
    even, odd = await va.join(halving(x[::2]), halving(x[1::2]))
    return 2 * even + odd


@va.task
async def passed_around(a: va.Array2[int], i: int) -> tuple[int, int, int, int]:
    line: va.Array[int] = a[0]
    for _ in range(2):
        line = line[::-1][1:]
    va.atomic_add(a.T[::-1], (0, 1), 100)
    small = va.local(int, 6)
    small.reshape(2, 3).T[2, 0] = 7
    return await product(Pair(a[:, 1], a[2]), i), await halving(a[1]), line[0], small[::-1][3]


@on_each_device
def test_views_go_through_structs_variables_recursion_and_atomics(options):
    a = np.arange(12, dtype=np.int32).reshape(3, 4)
    with va.Executor(**options) as ex:
        assert ex.run(passed_around(a, 2)) == (9 * 10, 2 * (2 * 4 + 6) + 2 * 5 + 107, 1, 7)
        with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 with size 3"):
            ex.run(passed_around(a, 3))


@va.task
async def column(a: va.Array2[int], i: int) -> va.Array[int]:
    return a[::-1, i]


@va.task
async def block(a: va.Array2[int], is_whole: bool) -> va.Array2[int]:
    return a if is_whole else a[1:, ::-2]


@va.host
def negate(x: va.Array[int]) -> None:
    x *= -1


@va.task
async def declared(a: va.Array2[int], is_whole: bool) -> tuple[va.Array[int], va.Array2[int], va.Array[int]]:
    channel = va.Channel[va.Array[int]](1)
    await channel.send(await column(a, 1))
    await negate(received := await channel.recv())
    return received, await block(a, False), (await block(a, is_whole)).reshape(-1)[2:] * 2


@on_each_device
def test_views_can_be_results_items_and_arguments_of_host_functions(options):
    a = np.arange(12, dtype=np.int32).reshape(3, 4)
    with va.Executor(**options) as ex:
        line, corner, doubled = ex.run(declared(a, True))
        assert line.tolist() == [-9, -5, -1] and np.shares_memory(line, a)
        assert np.array_equal(corner, a[1:, ::-2]) and np.array_equal(doubled, 2 * a.ravel()[2:])
        assert ex.run(declared(ex.array(a), True))[0].tolist() == [9, 5, 1]
        with pytest.raises(ValueError, match=r"cannot be reshaped; write \.copy\(\)"):
            ex.run(declared(a, False))


@va.task
async def parts(
    i: int, step: int, a: va.Array2[int], points: va.Array2[va.vec2]
) -> tuple[va.Array[int], va.Array2[int], va.Array2[int], va.Array[va.vec2]]:
    return a[::step, i], a[i:, ::step].T, a[::-1, i : i + 1], points[::step, i]


@on_each_device
def test_a_result_with_gaps_is_a_view_of_an_argument_of_any_layout(options):
    layouts = (
        lambda x: x,
        np.asfortranarray,
        lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
        lambda x: np.repeat(x, 2, 0)[::2],
        lambda x: np.concatenate([x, x], 1)[:, :5].astype(x.dtype.newbyteorder(), order="F"),
    )
    with va.Executor(**options) as ex:
        for layout in layouts:
            a = layout(np.arange(20, dtype=np.int32).reshape(4, 5))
            points = layout(np.arange(40, dtype=np.float32).reshape(4, 5, 2))
            results = ex.run(parts(1, 2, a, points)), *ex.map(parts, [0, 3], [-1, 3], a=a, points=points)
            for result, (i, step) in zip(results, [(1, 2), (0, -1), (3, 3)], strict=True):
                expected = a[::step, i], a[i:, ::step].T, a[::-1, i : i + 1], points[::step, i]
                for found, wanted in zip(result, expected, strict=True):
                    assert np.array_equal(found, wanted) and np.shares_memory(found, wanted)


def test_the_host_gives_a_right_view_or_none_and_none_only_after_a_reshape():
    rng = np.random.default_rng(0)

    def shuffled(array):
        cuts = (slice(rng.integers(n), None, rng.choice([1, 1, 1, -1, 2])) for n in array.shape)
        return array[tuple(cuts)].transpose(rng.permutation(array.ndim)) if rng.integers(4) else array

    views = 0
    for _ in range(1000):
        argument = shuffled(np.arange(6**3).reshape(6, 6, 6))
        places = np.arange(argument.size).reshape(argument.shape)
        places = shuffled(places.reshape(-1, len(places)) if rng.integers(2) else places)
        strides = [each // places.itemsize for each in places.strides]
        found, wanted = (
            view_within(argument, int(places.flat[0]), places.shape, strides),
            argument.ravel()[places],
        )
        if found is None:
            assert places.ndim == 2
        else:
            assert np.array_equal(found, wanted) and np.shares_memory(found, argument)
            views += 1
    assert 600 < views < 1000
