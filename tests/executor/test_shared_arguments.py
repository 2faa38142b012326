"""Arrays that reach a task by two ways, or that change before they are read."""

import itertools

import numpy as np
import pytest

import vkasync as va

PATHS = np.array([0, 9, 9, 9], np.int32)
LAYERS = [np.zeros(4, np.int32), np.ones(4, np.int32)]


@va.task
async def relax(paths: va.Array[int]) -> None:
    for i in range(1, len(paths)):
        paths[i] = min(paths[i], PATHS[i - 1] + LAYERS[i % 2][i])


@va.task
async def total(a: va.Array[int]) -> int:
    return sum(a) + PATHS[0]


@pytest.fixture(scope="module", params=["simulator", "python"])
def ex(request):
    with va.Executor(request.param, 4) as executor:
        yield executor


@pytest.mark.parametrize("captured", [PATHS, PATHS[2:], LAYERS[1]])
def test_an_argument_that_is_written_cannot_also_be_captured(ex, captured):
    ex.run(relax(own := PATHS.copy()))
    assert own.tolist() == [0, 1, 9, 9]
    for run in (lambda: ex.run(relax(captured)), lambda: ex.map(relax, [own, captured])):
        with pytest.raises(ValueError, match="use only the parameter"):
            run()
    assert ex.run(total(captured)) == captured.sum()


@va.task
async def count_up(a: va.Array[int]) -> None:
    for i in range(len(PATHS)):
        a[i] += 0


def test_its_length_can(ex):
    assert ex.run(count_up(PATHS)) is None


@va.task
async def first_size(a: va.Array[tuple[va.u8, int]]) -> int:
    return a[0][1]


def test_map_takes_columns_of_padded_records(ex):
    records = np.zeros((50, 40), np.dtype("u1,i4", align=True))
    records["f1"] = np.arange(40)
    assert ex.map(first_size, (records[:, j] for j in range(40))) == list(range(40))


def refilled(buffer, values):
    for value in values:
        buffer[0] = value
        yield buffer


@pytest.mark.parametrize("values", [[1, 2, 3], [1, 2, 1], [1, 1, 2]])
@pytest.mark.parametrize("make", [lambda: np.zeros(2, np.int32), lambda: [0, 0]])
def test_map_refuses_an_iterator_that_refills_what_it_has_yielded(ex, make, values):
    for items in refilled(make(), values), (each[:] for each in refilled(np.zeros(2, np.int32), values)):
        with pytest.raises(ValueError, match=r"yield a \.copy\(\)"):
            ex.map(total, items)
    assert ex.map(total, (each.copy() for each in refilled(make(), values))) == values
    assert ex.map(total, itertools.repeat(make(), 5)) == [0] * 5
