"""Subgroup tasks: what is refused, random programs, faults, storage, and the examples."""

import sys
import traceback

import numpy as np
import pytest

import vkasync as va
from examples import specialised, spmv
from tests.frontend.random_subgroup_programs import Program
from tests.random_programs.comparison import load

PRELUDE = """\
import vkasync as va
lanes = va.subgroup
@va.task
async def pause(x: int) -> int:
    await va.yield_now()
    return x + 1
@va.task
async def risky(n: int) -> int:
    if n % 4 == 0:
        raise KeyError(n + 1)
    return n
@va.task
async def first(a: va.Array[int]) -> int: return a[0]
"""
HEADER = '@va.task(scope="subgroup")\nasync def main(n: int, a: va.Array[int]) -> int:\n    '

# `$` marks the ends of the caret.
REFUSED = [
    ("if $lanes.lane < 3$:\n  await pause(n)", "only some of them would reach the await", "va.subgroup.any"),
    ("$v = a[lanes.lane]$\nawait pause(v)", "`v` varies between lanes, but the await", "broadcast"),
    ("$v = lanes.lane$\nreturn v", "but the task's result", "broadcast"),
    ("$v = va.atomic_add(a, 0, 1)$\nreturn v", "`v` varies", "broadcast"),
    ("$v = lanes.exclusive_sum(n)$\nreturn v", "`v` varies", "broadcast"),
    ("if lanes.lane:\n  $n = 1$\nreturn n", "`n` varies", "broadcast"),
    ("for i in range(n):\n  lanes.sync()\n  if $a[lanes.lane] > i$: break", "call of va.subgroup", "loop"),
    ("$for i in lanes.range(64): lanes.sum(i)$", "only some of them would reach the call", "loop"),
    ("if $lanes.lane > n$: return 0\nlanes.sync()", "only some of them", "branch"),
    ("e = va.Event()\nif $lanes.lane == 0$: e.set()", "only some of them", "branch"),
    ("c = va.Channel[int](1)\nawait c.send($lanes.lane$)", "takes one value", "broadcast"),
    ("$own = va.local(int, 2)$\nawait first(own)", "`own` varies", "va.subgroup.scratch"),
    ("$lanes.broadcast(n, lanes.lane)$", "takes one value", "shuffle"),
    ("while $a[lanes.lane] > 0$: print(n)", "send or print", "loop"),
    ("$lanes.broadcast(n, 8)$", "lane 8 is out of range for a subgroup of 8 lanes", "va.subgroup.size"),
    ("$lanes.shuffle(n, -1)$", "lane -1 is out of range", "va.subgroup.size"),
    ("$lanes.shuffle_xor(n, 16)$", "mask 16 is out of range", "va.subgroup.size"),
    ("n = $lanes.ballot(n)[31]$", "lane 31 is out of range", "va.subgroup.size"),
    ("$lanes.shuffle(a, 0)$", "expected a number", "pass an index"),
    ("$lanes.scratch(int, n)$", "must be a constant", "va.Const"),
    ("await va.each(pause($lanes.sum(i)$) for i in range(n))", "a single lane runs this", "scope="),
    ("await va.each(pause($lanes.lane$) for i in range(n))", "a single lane runs this", "scope="),
    (
        "for i in range(n):\n  if i:\n    await pause(i)\n    if $lanes.lane > i$: continue\n  a[lanes.lane] = i",
        "jump out of a statement that holds an await",
        "under an `if`",
    ),
]


@pytest.mark.parametrize(("body", "message", "remedy"), REFUSED, ids=range(len(REFUSED)))
def test_refusals_point_at_the_value(body, message, remedy, tmp_path):
    source = PRELUDE + HEADER + (body + "\nreturn 0").replace("\n", "\n    ")
    with pytest.raises(va.CompileError) as refusal:
        va.compile(load(source.replace("$", ""), tmp_path / "refused.py"), subgroup_size=8)
    before, marked, _ = source.split("$")
    error, start = refusal.value, len(before.rpartition("\n")[2])
    assert message in error.message and remedy in error.remedy
    assert (error.lineno, error._columns) == (before.count("\n") + 1, (start, start + len(marked)))


def test_misuse_on_the_host():
    with pytest.raises(ValueError, match='"lane" or "subgroup"'):
        va.task(scope="warp")
    with pytest.raises(TypeError, match="only inside a task"):
        va.subgroup.sum(1)


def check_random_programs(executor, seeds, path, *, catches=False):
    programs = [Program(seed, catches=catches) for seed in seeds]
    calls = ", ".join(f"task{n}(seed, out[{n}])" for n in range(len(programs)))
    results = ", ".join(["int"] * len(programs))
    root = (
        f"async def main(seed: int, out: va.Array2[int]) -> tuple[{results}]: return await va.join({calls})"
    )
    tasks = "".join(program.task(f"task{n}") for n, program in enumerate(programs))
    main = load(f"{PRELUDE}{tasks}@va.task\n{root}", path)
    for argument in (1, 2):
        out = np.zeros((len(programs), executor.subgroup_size), np.int32)
        found = list(zip(executor.run(main(argument, out)), out.tolist(), strict=True))
        assert found == [program.expected(argument, executor.subgroup_size) for program in programs], seeds
        assert executor.stats.live_frames == 0


@va.task(scope="subgroup")
async def fail_in_handler(a: va.Array[int], seen: va.Array[int], n: int) -> None:
    index = va.subgroup.lane
    try:
        try:
            if n == 0:
                raise KeyError(n)
            index = 0
        except KeyError:
            a[index] = 1
    except IndexError:
        seen[va.subgroup.lane] = 1


@va.task(scope="subgroup")
async def raise_own_lane(n: int) -> int:
    try:
        raise KeyError(n + va.subgroup.lane)
    except KeyError as error:
        return error.args[0]


@va.task(scope="subgroup")
async def raise_to_two_handlers(inner: int, outer: int) -> int:
    try:
        try:
            if va.subgroup.lane == inner:
                raise KeyError(va.subgroup.lane)
            elif va.subgroup.lane == outer:
                raise ValueError(va.subgroup.lane)
        except KeyError as error:
            return 100 + error.args[0]
    except ValueError as error:
        return 200 + error.args[0]
    return 0


def test_the_first_lane_that_raises_chooses_the_handler():
    with va.Executor("simulator", 4, workgroups=1) as executor:
        assert executor.map(raise_to_two_handlers, [3, 1, 2, 9, 9], [1, 3, 9, 0, 9]) == [
            201,
            101,
            102,
            200,
            0,
        ]


def test_all_lanes_follow_one_that_fails_in_a_handler():
    with va.Executor("simulator", 4, workgroups=1) as executor:
        executor.run(fail_in_handler(np.zeros(2, np.int32), seen := np.zeros(4, np.int32), 0))
        assert seen.tolist() == [1, 1, 1, 1]
        assert executor.run(raise_own_lane(7)) == 7


@pytest.mark.parametrize("seeds", [[0], [5]])
def test_random_programs_that_catch(seeds, tmp_path):
    with va.Executor("simulator", 4, workgroups=2) as executor:
        check_random_programs(executor, seeds, tmp_path / "random.py", catches=True)


def test_random_programs(tmp_path):
    with va.Executor("simulator", 4, workgroups=2) as executor:
        check_random_programs(executor, range(4), tmp_path / "random.py")


@va.task
async def total(items: va.Array[int]) -> int:
    return items[0] + items[-1]


@va.task(scope="subgroup")
async def assorted(mode: int, a: va.Array[int]) -> None:
    lane = va.subgroup.lane
    if mode == 0:
        if lane == 2:
            raise ValueError(f"lane {lane}")
        a[0] = 1 // va.subgroup.min(a[lane])  # lane 2 reads nothing, so this fails too
    elif mode == 1:
        a[lane] = va.subgroup.shuffle(lane, a[lane] + lane)
    else:
        long, shared = va.local(int, 200), va.subgroup.scratch(int, 3)
        long[199] = lane + 1
        va.atomic_add(shared, -1, lane)
        a[4] = await total(shared)
        va.atomic_add(a, 5, 1)
        a[6] += 1
        if lane >= 3:
            return
        a[lane] = long[199] + long[0]


@va.task
async def run_assorted(mode: int, a: va.Array[int]) -> None:
    await assorted(mode, a)


def test_faults_and_storage():
    with va.Executor("simulator", 4) as executor:
        a = np.ones(7, np.int32)
        with pytest.raises(ValueError, match="lane 2") as raised:
            executor.run(run_assorted(0, a))
        assert [frame.name for frame in traceback.extract_tb(raised.tb)[-2:]] == ["run_assorted", "assorted"]
        with pytest.raises(IndexError, match="lane 4 is out of range"):
            executor.run(run_assorted(1, a[:4].copy()))
        executor.run(run_assorted(2, a))
        assert a.tolist() == [1, 2, 3, 1, 6, 5, 2]
        assert executor.stats.live_frames == 0


@va.task(scope="subgroup")
async def chatter(n: int) -> None:
    print("once", n)
    print(va.subgroup.lane, end=" ")
    if va.subgroup.lane % 2 == 0:
        return
    print(f"odd {n + va.subgroup.lane}")


def test_what_lanes_did_before_a_fatal_fault_is_kept(capsys):
    @va.task(scope="subgroup")
    async def tell(a: va.Array[int]) -> None:
        if va.subgroup.lane >= 2:
            print(va.subgroup.lane)
            a[va.subgroup.lane] = 1

    @va.task(scope="subgroup")
    async def fill(a: va.Array[int]) -> None:
        for row in va.static_range(6):
            a[4 * row + va.subgroup.lane] = 1

    with va.Executor("simulator", 4) as executor:
        with pytest.raises(IndexError, match="index 3 "):
            executor.run(tell(executor.zeros(3, int)))
        assert capsys.readouterr().out.split() == ["2", "3"]
        with pytest.raises(IndexError, match="index 18 "):
            executor.run(fill(a := executor.zeros(18, int)))
        assert a.numpy().tolist() == [1] * 18


def test_print(capsys):
    va.run(chatter(10), device="simulator", subgroup_size=4)
    assert capsys.readouterr().out == "once 10\n0 1 2 3 odd 11\nodd 13\n"


@pytest.mark.parametrize(
    ("example", "arguments", "output"),
    [
        (specialised, "--items 37 --tile 10", "37 items in 4 tiles agree"),
        (spmv, "--rows 24", "24 rows agree"),
    ],
)
def test_examples(monkeypatch, capsys, example, arguments, output):
    monkeypatch.setenv("VKASYNC_DEVICE", "simulator")
    monkeypatch.setenv("VKASYNC_SUBGROUP_SIZE", "4")
    monkeypatch.setattr(sys, "argv", [example.__name__, *arguments.split()])
    example.main()
    assert capsys.readouterr().out.startswith(output)


@va.task
async def job(kind: va.Const[int], log: va.Array[int], value: int, rounds: int) -> int:
    log[1 + va.atomic_add(log, 0, 1)] = kind
    for _ in range(rounds):
        value = (value * 3 + kind) & 0xFFFFF
    return value


@va.task
async def mix(kinds: va.Array[int], log: va.Array[int], rounds: int) -> int:
    return await va.sum(
        job(0, log, k, rounds) if k == 0 else job(1, log, k, rounds) if k == 1 else job(2, log, k, rounds)
        for k in kinds
    )


def test_costly_tasks_start_beside_their_like_and_cheap_ones_as_they_come():
    kinds, changes = np.random.default_rng(0).integers(0, 3, 400, np.int32), {}
    with va.Executor("simulator", 16, workgroups=1) as executor:
        for rounds in (1, 150):
            log = np.zeros(1 + len(kinds), np.int32)
            total = executor.run(mix(kinds, log, rounds))
            assert sorted(log[1:]) == sorted(kinds)
            changes[rounds] = np.count_nonzero(np.diff(log[1:]))
    with va.Executor("simulator", 16, workgroups=1, slice_ms=1) as executor:  # shelves outlast dispatches
        log = np.zeros(1 + len(kinds), np.int32)
        assert executor.run(mix(kinds, log, 150)) == total
        assert executor.stats.live_frames == 0 and executor.stats.dispatches > 5
    assert changes[150] < len(kinds) / 4 < len(kinds) / 2 < changes[1]


@va.task(scope="subgroup")
async def add_tiles(a: va.Array[int], b: va.Array[int]) -> None:
    for row in va.static_range(5):
        if (i := row * va.subgroup.size + va.subgroup.lane) < 19:
            b[i] += a[i]
        if row == 2:
            a = a[1:]


def test_merged_checks_find_the_first_fault():
    def run(length_of_a, length_of_b):
        a, b = np.arange(length_of_a, dtype=np.int32), np.ones(length_of_b, np.int32)
        va.run(add_tiles(a, b), device="simulator", subgroup_size=4)
        return b.tolist()

    assert run(20, 19) == [*range(1, 13), *range(14, 21)]
    for lengths, index in [
        ((6, 19), 6),
        ((20, 11), 11),
        ((9, 5), 5),
        ((5, 9), 5),
        ((15, 19), 14),
        ((20, 18), 18),
    ]:
        with pytest.raises(IndexError, match=f"index {index} .* size {index}"):
            run(*lengths)


@va.task(scope="subgroup")
async def overwrites_a_load(a: va.Array[int]) -> int:
    total = a[1]
    for _ in va.subgroup.range(len(a)):
        pass
    total = va.subgroup.sum(va.subgroup.lane)
    try:
        total += 1
    finally:
        print(va.subgroup.lane)
    return total


def test_a_region_does_not_revive_a_load_that_nobody_reads(capsys):
    assert va.run(overwrites_a_load(np.arange(7, dtype=np.int32)), device="simulator", subgroup_size=4) == 7
    assert capsys.readouterr().out.split() == list("0123")
