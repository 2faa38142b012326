"""Races are caught under every schedule, and correctly ordered twins are not."""

import itertools

import pytest

from tests.device.simulator.kernels import Builder, zeros
from vkasync.device.simulator import DataRace, Simulator
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Type

SEEDS = [None, *range(8)]
DATA, FLAG, OUT = range(3)
SHARED = ir.Buffer("shared", Type.U32, 4, shared=True)


def touch(k, op, place=DATA):
    k.access(op, place, 0, *([] if op in (Op.LOAD, Op.ATOMIC_LOAD) else [1]))


def races(k, **options):
    try:
        k.run(zeros(4), zeros(4), zeros(4), **options)
    except DataRace:
        return True
    return False


PAIRS = list(itertools.product([Op.LOAD, Op.STORE, Op.ATOMIC_LOAD, Op.ATOMIC_STORE, Op.ATOMIC_ADD], repeat=2))


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_which_pairs_conflict(first, second):
    both = {first, second}
    conflict = not both <= ir.ATOMICS and not both <= {Op.LOAD, Op.ATOMIC_LOAD}
    for place in [DATA] if both & ir.ATOMICS else [DATA, SHARED]:
        for lane, workgroup, sync in itertools.product([0, 1], [0, 1], [False, True]):
            k = Builder()
            with k.only(0):
                touch(k, first, place)
            k.do(Op.SYNC_LANES) if sync else k.op(Op.ANY, ir.TRUE)
            with k.only(lane, workgroup):
                touch(k, second, place)
            unordered = place is DATA if workgroup else lane == 1 and not sync
            assert races(k, workgroups=2) == (conflict and unordered)


@pytest.mark.parametrize("place", [DATA, SHARED])
@pytest.mark.parametrize("writer", range(4))
def test_a_write_races_with_any_of_many_readers(place, writer):
    k = Builder()
    k.load(place, 0)
    k.op(Op.ANY, ir.TRUE)
    with k.only(writer):
        k.load(place, 0)
        k.store(place, 0, 1)
    assert races(k)


@pytest.mark.parametrize("place", [DATA, SHARED])
def test_the_message_names_both_lines(place):
    k = Builder()
    with k.only(1):
        k.store(place, 2, 1)
    with k.only(3):
        k.load(place, 2)
    both = r"store by lane 1 .*k.store\(place, 2, 1\).*load by lane 3 .*k.load\(place, 2\)"
    with pytest.raises(DataRace, match=f"(?s){both}"):
        k.run(zeros(4))


@pytest.mark.parametrize(("byte", "racy"), [(3, False), (4, True), (7, True), (8, False)])
@pytest.mark.parametrize("seed", [0, 1])
def test_accesses_of_different_sizes(byte, racy, seed):
    k = Builder()
    with k.only(0):
        k.store(DATA, 1, 1)
    with k.only(1):
        k.store(DATA, byte, ir.TRUE)
    assert races(k, seed=seed) == racy


def test_atomics_of_different_sizes_race():
    k = Builder()
    with k.only(0):
        k.access(Op.ATOMIC_ADD, DATA, 0, ir.Const(Type.U64, 1), element=Type.U64)
    with k.only(1):
        k.access(Op.ATOMIC_ADD, DATA, 1, 1)
    assert races(k, seed=0) and races(k, seed=1)


def test_a_dispatch_follows_the_one_before():
    device = Simulator(4, 3)
    memory = device.allocate(4)
    place = (memory.address & 0xFFFFFFFF, memory.address >> 32)
    writer, reader = Builder(), Builder()
    with writer.only(1, 1):
        writer.store(place, 0, 9)
    reader.store(0, reader.lane, reader.load(place, 0))
    writer.run(workgroups=2, device=device)
    assert reader.run(4, device=device)[0].tolist() == [9] * 4


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("omitted", [None, "first sync", "release", "acquire", "second sync"])
def test_the_last_workgroup_to_arrive_reads_what_all_lanes_wrote(seed, omitted):
    def step(name, op):
        if name != omitted:
            k.do(op)

    k = Builder()
    k.store(DATA, k.op(Op.ADD, k.op(Op.MUL, k.workgroup, 4), k.lane), k.op(Op.ADD, k.workgroup, 1))
    step("first sync", Op.SYNC_LANES)
    arrived = k.op(Op.COPY, 0)
    with k.when(k.op(Op.EQ, k.lane, 0)):
        step("release", Op.RELEASE)
        k.op(Op.COPY, k.access(Op.ATOMIC_ADD, FLAG, 0, 1), into=arrived)
        step("acquire", Op.ACQUIRE)
    step("second sync", Op.SYNC_LANES)
    with k.when(k.op(Op.ANY, k.op(Op.EQ, arrived, 2))), k.repeat(12) as index:
        k.access(Op.ATOMIC_ADD, OUT, 0, k.load(DATA, index))
    if omitted is None:
        assert k.run(zeros(12), zeros(1), zeros(1), workgroups=3, seed=seed)[OUT].tolist() == [96]
        return
    with pytest.raises(DataRace):
        k.run(zeros(12), zeros(1), zeros(1), workgroups=3, seed=seed)


STEPS = {
    "write": lambda k: k.store(DATA, 0, 1),
    "read": lambda k: k.load(DATA, 0),
    "release": lambda k: k.do(Op.RELEASE),
    "acquire": lambda k: k.do(Op.ACQUIRE),
    "set": lambda k: k.access(Op.ATOMIC_STORE, FLAG, 0, 1),
    "get": lambda k: k.access(Op.ATOMIC_LOAD, FLAG, 0),
    "add": lambda k: k.access(Op.ATOMIC_ADD, FLAG, 0, 1),
    "failed_cas": lambda k: k.access(Op.ATOMIC_CAS, FLAG, 0, 77, 1),
    "set_other": lambda k: k.access(Op.ATOMIC_STORE, FLAG, 1, 1),
    "get_other": lambda k: k.access(Op.ATOMIC_LOAD, FLAG, 1),
}
# Each part is run by another lane, one after another.
LITMUS = {
    "write release set | get acquire read": False,
    "read release set | get acquire write": False,
    "write set | get acquire read": True,
    "write release set | get read": True,
    "release write set | get acquire read": True,
    "write set release | get acquire read": True,
    "write release set | acquire get read": True,
    "write release set | get_other acquire read": True,
    "write release set | add | get acquire read": False,
    "write release set | release add | get acquire read": False,
    "write release set | set | get acquire read": True,
    "write release set | failed_cas acquire read": False,
    "write release failed_cas | get acquire read": True,
    "write release set | get acquire release set_other | get_other acquire read": False,
    "write release set | get release set_other | get_other acquire read": True,
    "write | release set | get acquire read": True,
    "write release | set | get acquire read": True,
    "write release set | get acquire | read": True,
}


@pytest.mark.parametrize("litmus", LITMUS)
@pytest.mark.parametrize("across", ["lanes", "workgroups"])
def test_message_passing(litmus, across):
    k = Builder()
    for number, part in enumerate(litmus.split("|")):
        with k.only(number) if across == "lanes" else k.only(0, number):
            for step in part.split():
                STEPS[step](k)
    assert races(k, workgroups=3, seed=0) == LITMUS[litmus]
