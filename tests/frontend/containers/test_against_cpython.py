"""Random sequences of operations give what they give in CPython, errors included.

Each `*_step` is plain Python, which the test runs as it is, and in a task.
"""

import heapq
from collections import Counter, defaultdict, deque
from functools import partial

import numpy as np
import pytest

import vkasync as va

INDEX_ERROR, KEY_ERROR, VALUE_ERROR, RUNTIME_ERROR = range(-1004, -1000)


def list_step(xs, op, a, b):
    if op < 4:
        xs.append((a, b / 4))
    elif op == 4:
        return xs.pop()[0] + xs.pop(a)[0]
    elif op == 5:
        xs[a] = xs[b]
    elif op == 6:
        xs.insert(a, (b, 0.5))
    elif op == 7:
        del xs[a]
    elif op == 8:
        return xs.count(xs[a]) + 100 * xs.index((a, b / 4)) + ((b, 0.5) in xs)
    elif op == 9:
        xs.remove((a, 0.5))
    elif op == 10:
        xs.reverse()
    elif op == 11:
        xs.sort(key=lambda item: item[0] % 3, reverse=a < 0)
    elif op == 12:
        part = xs[a : 3 * b : b % 5 - 2]
        xs += part[:4]
        return len(part) + 100 * (part < xs) + 1000 * (part == xs)
    elif op == 13:
        xs[a : b : 1 + (a == b)] = [(b, 1.0)] * (a % 3)
    elif op == 14:
        del xs[a : b : b % 7 - 3]
    else:
        for position, (number, _) in enumerate(xs):
            if number == a and position < 3:
                xs.append((b + 20, 0.0))
    return len(xs)


def dict_step(d, op, a, b):
    key = a, b % 2 == 0
    if op < 4:
        d[key] = b
    elif op == 4:
        d[key] += 7
    elif op == 5:
        del d[key]
    elif op == 6:
        return d.pop(key, -1) + d.get((b, True), 100)
    elif op == 7:
        return d.setdefault(key, b) + 100 * (key in d) + 1000 * ((b, False) not in d)
    elif op == 8:
        (number, _), value = d.popitem()
        return 100 * number + value
    elif op == 9:
        total = 0
        for position, ((number, _), value) in enumerate(d.items()):
            total += position * (number + value)
        return total
    elif op == 10:
        for other in d:
            if other == key:
                d[a + 50, True] = 1
                del d[other]
                del d[a + 50, True]
    elif op == 11:
        twin = d.copy()
        twin[key] = b
        return (twin == d) + 10 * (a in d.values())
    elif op == 12 and a == b:
        d.clear()
    elif op == 13:
        for value in reversed(d.values()):
            return value
    elif op == 14 and d:
        return d.pop(next(iter(d), key))
    elif op == 15:
        return next(iter(d.values()), -1) + 100 * (next(reversed(d.values()), -1) if a == 0 else 0)
    return len(d)


def counter_step(c, op, a, b):
    if op < 3:
        c[a] += b
    elif op == 3:
        return c[a] + 100 * (a in c) + 1000 * c.get(b, -1)
    elif op == 4:
        del c[a]
    elif op == 5:
        c.update(each % 4 for each in range(a, b))
    elif op == 6:
        c.update(Counter([a, b, a]))
    elif op == 7:
        c.update({a: b})
    elif op == 8:
        return sum(place * (key + 9 * n) for place, (key, n) in enumerate(c.most_common(a), 1))
    elif op == 9:
        return c.most_common()[a][0]
    elif op == 10:
        return c.total()
    elif op == 11:
        twin = c.copy()
        twin[a] += b % 2
        return (twin == c) + 10 * (c == twin) + 100 * (twin == dict(c)) + 1000 * twin[99]
    elif op == 12:
        return va.atomic_add(c, a, b)
    elif op == 13:
        return va.atomic_load(c, a) + 100 * va.atomic_max(c, b, a)
    elif op == 14:
        return c.pop(a) + c.setdefault(b, 5)
    elif a == b:
        c.clear()
    return len(c)


def groups_step(d, op, a, b):
    if op < 5:
        d[a].append(b)
    elif op < 7:
        return d[a].pop()
    elif op == 7:
        return len(d.get(a, [b])) + 100 * (b in d)
    elif op < 10:
        del d[a]
    elif op == 10:
        return len(d.pop(a))
    elif op == 11:
        d[a] += d[b][:2]
    elif op == 12:
        return sum(len(d[key + a // 2]) for key in d)
    elif op == 13:
        return len(d.copy()[a]) + 10 * len((d | {a: [b]})[b]) + 100 * len(({a: [b]} | d)[b])
    return len(d)


def seven():
    return 7


def sevens_step(d, op, a, b):
    if op < 4:
        d[a] += b
    elif op < 6:
        return d[a]
    elif op < 9:
        return va.atomic_add(d, a, b)
    elif op == 9:
        return va.atomic_min(d, a, b) + 100 * va.atomic_load(d, b)
    elif op == 10:
        d.update({a: b})
    else:
        del d[a]
    return len(d)


def set_step(s, op, a, b):
    if op < 5:
        return int(va.add_new(s, a * b))
    if op == 5:
        s.remove(a)
    elif op == 6:
        s.discard(a)
    elif op == 7:
        s ^= {a, b, 4}
    elif op == 8:
        other = set(range(a, b))
        return len(s & other) + 100 * (other <= s) + 1000 * s.isdisjoint(other)
    elif op == 9:
        s -= {a * b}
    elif op == 10:
        s -= set(range(a, a + 8 * b, 3))
    elif op == 11:
        other = set(range(a, 5 * b))
        return sum(other & s) + sum(s.intersection(other, [a, b, 4])) + 1000 * other.isdisjoint(s)
    return len(s)


def deque_step(q, op, a, b):
    if op < 3:
        q.append(a)
    elif op < 5:
        q.appendleft(b)
    elif op < 8:
        return q.popleft()
    elif op == 8:
        return q.pop()
    elif op == 9:
        q.rotate(a)
    elif op == 10:
        q[a] += b
    elif op == 11:
        q.insert(a, b)
    elif op == 12:
        del q[a]
    elif op == 13:
        for item in q:
            if item == a:
                q.append(q.popleft())
    elif op == 14:
        q.remove(a)
    return len(q)


def heap_step(heap, op, a, b):
    if op < 7:
        heapq.heappush(heap, (a, b))
    elif op < 11:
        return heapq.heappop(heap)[1]
    elif op == 11:
        return heapq.heapreplace(heap, (a, b))[1]
    elif op == 12:
        return heapq.heappushpop(heap, (a, b))[1]
    elif op == 13:
        heap.reverse()
        heapq.heapify(heap)
    return len(heap)


def play(step, container, script):
    log = []
    for op, a, b in script:
        try:
            log.append(step(container, op, a, b))
        except IndexError:
            log.append(INDEX_ERROR)
        except KeyError:
            log.append(KEY_ERROR)
        except ValueError:
            log.append(VALUE_ERROR)
        except RuntimeError:
            log.append(RUNTIME_ERROR)
    return log, container


@va.task
async def on_list(script: va.Array2[int]) -> tuple[list[int], list[tuple[int, float]]]:
    return play(list_step, [], script)


@va.task
async def on_dict(script: va.Array2[int]) -> tuple[list[int], dict[tuple[int, bool], int]]:
    return play(dict_step, {}, script)


@va.task
async def on_counter(script: va.Array2[int]) -> tuple[list[int], Counter[int]]:
    return play(counter_step, Counter(), script)


@va.task
async def on_groups(script: va.Array2[int]) -> tuple[list[int], defaultdict[int, list[int]]]:
    return play(groups_step, defaultdict(list), script)


@va.task
async def on_sevens(script: va.Array2[int]) -> tuple[list[int], dict[int, int]]:
    return play(sevens_step, defaultdict(seven), script)


@va.task
async def on_set(script: va.Array2[int]) -> tuple[list[int], set[int]]:
    return play(set_step, set(), script)


@va.task
async def on_deque(script: va.Array2[int], maxlen: int) -> tuple[list[int], deque[int]]:
    return play(deque_step, deque(maxlen=maxlen), script)


@va.task
async def on_heap(script: va.Array2[int]) -> tuple[list[int], list[tuple[int, int]]]:
    return play(heap_step, [], script)


KINDS = {
    "list": (on_list, list_step, list),
    "dict": (on_dict, dict_step, dict),
    "counter": (on_counter, counter_step, Counter),
    "groups": (on_groups, groups_step, partial(defaultdict, list)),
    "sevens": (on_sevens, sevens_step, partial(defaultdict, seven)),
    "set": (on_set, set_step, set),
    "deque": (on_deque, deque_step, deque),
    "heap": (on_heap, heap_step, list),
}


# The Python device uses CPython's own lists and heaps, and `test_programs` covers the way to those.
@pytest.mark.parametrize(
    ("device", "kind"),
    [
        *(("simulator", kind) for kind in KINDS),
        *(("python", kind) for kind in ("dict", "counter", "groups", "sevens", "set")),
    ],
)
def test_random_operations(device, kind):
    task, step, make = KINDS[kind]
    with va.Executor(device, subgroup_size=4, workgroups=1) as executor:
        for seed, spread in enumerate([2, 3, 9]):
            random, maxlen = np.random.default_rng(seed), [(0, 5, 100)[seed]] * (make is deque)
            script = np.column_stack(
                [random.integers(0, 16, 200), random.integers(-spread, spread, (200, 2))]
            )
            expected = play(step, make((), *maxlen), script.tolist())
            found = executor.run(task(script.astype(np.int32), *maxlen))
            assert found == expected
            assert make is set or list(found[1]) == list(expected[1])


def tied_heaps(n):
    pushed = [(3, None), (5, 1), (6, 2)]
    popped = [(0, 0), (1, 0), (9, 0), (3, None), (3, n), (10, 0), (11, 0)]
    try:
        heapq.heappush(pushed, (3, n))
    except TypeError:
        pushed.append((-1, 0))
    try:
        heapq.heappop(popped)
    except TypeError:
        popped.append((-1, 0))
    return [priority for priority, _ in pushed + popped]


@va.task
async def on_tied_heaps(n: int) -> list[int]:
    return tied_heaps(n)


def test_a_comparison_that_raises_leaves_every_item_in_the_heap():
    assert va.run(on_tied_heaps(1), device="simulator") == tied_heaps(1)


@va.task
async def common(a: list[int], b: list[float]) -> list[int]:
    return list(set(a) & set(b))


@pytest.mark.parametrize("device", ["simulator", "python"])
def test_an_intersection_has_the_order_of_the_smaller_set(device):
    with va.Executor(device) as executor:
        assert executor.run(common([3, 2, 1, 0], [1.0, 2.5, 2.0])) == [1, 2]
        assert executor.run(common([2, 1], [1.0, 2.5, 2.0])) == [2, 1]


@va.task
async def evicting(count: int, capacity: int) -> int:
    cache = {}
    for key in range(count):
        cache[key] = key
        if len(cache) > capacity:
            del cache[next(iter(cache))]
    return next(iter(cache))


def test_dropping_the_oldest_key_does_not_go_over_the_dict():
    dispatches = []
    for capacity in (4, 200):
        with va.Executor("simulator", subgroup_size=4, workgroups=1, slice_ms=0.1) as executor:
            assert executor.run(evicting(400, capacity)) == 400 - capacity
            dispatches.append(executor.stats.dispatches)
    assert 5 < dispatches[1] < 2 * dispatches[0]
