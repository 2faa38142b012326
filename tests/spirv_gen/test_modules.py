"""Control flow, memory and collectives on the real driver, and the shape of the modules."""

import re
import subprocess
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from tests.hand_built import Program, upload, words
from vkasync.device.selection import open_device
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import (
    SEGMENT_SHIFT,
    TRUE,
    Break,
    Buffer,
    Const,
    If,
    Instr,
    Kernel,
    Loop,
    Op,
    Switch,
    Type,
    Var,
    copy,
    u32,
    zero,
)
from vkasync.ir.tiles import FragmentAccess, MatrixUnits, Placement
from vkasync.ir.variables import leaving_loops, stored_variables
from vkasync.spirv_gen import Feature, Target, generate

NUMBERS = [Type.I32, Type.U32, Type.I64, Type.U64, Type.F32, Type.F64]
NOWHERE_IN_MEMORY = (u32(0), u32(0), u32(0))


@pytest.fixture
def program(vulkan_device):
    return Program(vulkan_device, workgroups=3)


@pytest.fixture(params=["as for a GPU", "as for lavapipe", "as for SwiftShader"])
def either_form(request, vulkan_device, monkeypatch):
    """Several constructs have other forms, and the tests may have only one driver to run them all."""
    physical = vulkan_device._logical.physical
    is_lavapipe, is_swiftshader = (request.param.endswith(name) for name in ("lavapipe", "SwiftShader"))
    target = replace(
        physical.target,
        chains_cases=is_lavapipe,
        sums_votes=is_lavapipe and vulkan_device.width <= 32,
        masks_assignments=is_lavapipe,
        room_for_lanes=physical.shared_bytes if is_lavapipe else 0,
        pins_variables=is_swiftshader,
        swaps_extremes=is_swiftshader,
        proves_convergence=not (is_lavapipe or is_swiftshader),
    )
    monkeypatch.setattr(physical, "target", target)


@pytest.fixture
def disassemble(needs_spirv_val):
    def disassemble(body, target=None):
        spirv = generate(Kernel(body, 64), target or Target()).spirv
        return subprocess.run(
            ["spirv-dis", "-"], input=spirv, capture_output=True, check=True
        ).stdout.decode()

    return disassemble


def test_divergent_loops_branches_and_switches(program, either_form):
    n, steps = program.op(Op.ADD, program.index, u32(1)), program.op(Op.COPY, u32(0))
    with program.loop():
        program.break_if(program.test(Op.EQ, n, u32(1)))
        cases = [((0, 2), []), ((1,), []), ((3,), []), ((9,), [])]
        program.body.append(Switch(program.op(Op.AND, n, u32(3)), cases))
        with program.inside(cases[0][1]):
            program.op(Op.SHR, n, u32(1), into=n)
        for _, body in cases[1:3]:
            with program.inside(body):
                program.op(Op.ADD, program.op(Op.MUL, n, u32(3)), u32(1), into=n)
        program.op(Op.ADD, steps, u32(1), into=steps)
    program.output("steps", steps)

    def collatz(n):
        return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    assert program.run()["steps"].tolist() == [collatz(n + 1) for n in range(program.lanes)]


def test_code_that_cannot_be_reached(program):
    result = program.op(Op.COPY, u32(0))
    is_odd = program.test(Op.EQ, program.op(Op.AND, program.index, u32(1)), u32(1))
    both_leave = If(is_odd, [copy(result, u32(1)), Break()], [copy(result, u32(2)), Break()])
    program.body.append(Loop([both_leave, copy(result, u32(3))]))
    program.body += [Switch(program.index, []), If(is_odd, [], [])]
    with program.when(program.test(Op.EQ, program.index, u32(10**6))):
        program.body += [Loop([]), copy(result, u32(4))]
    program.output("result", result)
    assert program.run()["result"].tolist() == [2, 1] * (program.lanes // 2)


def test_a_copy_keeps_its_value_when_the_source_changes(program):
    source = program.op(Op.COPY, program.index)
    kept = program.op(Op.COPY, source)
    program.op(Op.ADD, source, u32(100), into=source)
    program.output("difference", program.op(Op.SUB, source, kept))
    assert set(program.run()["difference"]) == {100}


def test_a_short_branch_assigns_only_where_it_is_taken(program, either_form):
    a, b = program.op(Op.COPY, program.index), program.op(Op.COPY, u32(100))
    with program.when(program.test(Op.LT, a, u32(3))):
        held = program.op(Op.COPY, a)
        program.body += [copy(a, b), copy(b, held)]
        with program.when(program.test(Op.EQ, b, u32(1))):
            program.op(Op.ADD, a, u32(1), into=a)
    program.output("a", a)
    program.output("b", b)
    found, rest = program.run(), range(3, program.lanes)
    assert found["a"].tolist() == [100, 101, 100, *rest]
    assert found["b"].tolist() == [0, 1, 2, *(100 for _ in rest)]


@pytest.mark.parametrize(("room", "taken"), [(0, 64), (64 + 2047, 64), (64 + 2048, 64 + 2048)])
def test_lanes_arrays_take_only_the_shared_memory_that_is_left(room, taken):
    lane, own, shared = Var("lane", Type.U32), Buffer("own", Type.U32, 64), Buffer("all", Type.U32, 16, True)
    stores = [Instr(Op.STORE, None, (lane, lane), buffer=each) for each in (own, shared)]
    kernel = Kernel([Instr(Op.LANE, lane, ()), *stores], 8)
    assert generate(kernel, Target(room_for_lanes=room)).shared_bytes == taken


def test_only_variables_that_ssa_cannot_hold_are_stored():
    once, twice, escapes, carried, inner = (Var(name, Type.U32) for name in "abcde")
    body = [
        copy(once, u32(1)),
        copy(twice, once),
        If(TRUE, [copy(twice, once), copy(escapes, once)]),
        Loop([If(TRUE, [copy(inner, carried), Switch(inner, [])]), copy(carried, escapes)]),
    ]
    assert stored_variables(body) == {twice, escapes, carried}


def test_each_lane_may_have_an_address_of_its_own(program):
    memories = [upload(program.device, np.uint32([0, 7 * lane])) for lane in range(program.lanes)]
    low, high = (program.input(halves) for halves in np.uint32([words(memory) for memory in memories]).T)
    program.output("loaded", program.op(Op.LOAD, low, high, u32(1), element=Type.U32))
    assert program.run()["loaded"].tolist() == list(range(0, 7 * program.lanes, 7))


@pytest.mark.parametrize(("name", "looks_up"), [(0, False), (0, True), ("simulator", False)])
def test_a_handle_picks_a_segment_and_carries_into_the_high_word(name, looks_up, needs_vulkan, monkeypatch):
    with closing(open_device(name, 4 if name else None)) as device:
        if name == 0:
            physical = device._logical.physical
            monkeypatch.setattr(physical, "target", replace(physical.target, looks_up_segments=looks_up))
        segments = [0x1_FFFF_FFC0, 0x7_0000_0000, 0x2_8000_0010, 0x5_F000_0000]
        places = [(segment, granule) for segment in range(4) for granule in (0, 1, 2, (1 << 26) - 1)]
        program = Program(device, workgroups=4)
        handle = program.input(np.uint32([segment << SEGMENT_SHIFT | granule for segment, granule in places]))
        for op in (Op.SEGMENT_LOW, Op.SEGMENT_HIGH):
            program.output(op, program.op(op, handle, u32(2)))
        found = program.run(*np.uint64(segments).view(np.uint32).tolist())
    addresses = found[Op.SEGMENT_HIGH].astype(np.uint64) << np.uint64(32) | found[Op.SEGMENT_LOW]
    assert addresses[:16].tolist() == [segments[segment] + 32 * granule for segment, granule in places]


def test_collectives(program, either_form):
    width, rng = program.device.width, np.random.default_rng(1)
    flags = rng.random((3, width)) < 0.5
    flags[0], flags[1, -1] = False, True
    sources = rng.integers(0, width, (3, width), np.uint32)
    flag, source = program.input(flags.ravel()), program.input(sources.ravel())
    expected = {
        Op.ANY: flags.any(1, keepdims=True),
        Op.COUNT: flags.sum(1, keepdims=True),
        Op.RANK: flags.cumsum(1) - flags,
        Op.FIRST: flags.argmax(1, keepdims=True),
        Op.BALLOT: (flags[:, :32] << np.arange(min(width, 32))).sum(1, keepdims=True),
    }
    program.output(Op.ANY, some := program.op(Op.ANY, flag))
    program.output(Op.COUNT, program.op(Op.COUNT, flag, to=Type.U32))
    program.output(Op.RANK, program.op(Op.RANK, flag, to=Type.U32))
    program.output(Op.BALLOT, program.op(Op.BALLOT, flag, u32(0)))
    with program.when(some):
        program.output(Op.FIRST, program.op(Op.FIRST, flag, to=Type.U32))
    for kind in (Type.I32, Type.U32, Type.F32):
        values = rng.integers(-99, 99, (3, width)).astype(kind.value)
        value = program.input(values.ravel())
        program.output((Op.SHUFFLE, kind), program.op(Op.SHUFFLE, value, source, to=kind))
        program.output((Op.LANE_SUM, kind), program.op(Op.LANE_SUM, value))
        expected[Op.SHUFFLE, kind] = np.take_along_axis(values, sources, 1)
        expected[Op.LANE_SUM, kind] = values.sum(1, values.dtype, keepdims=True)
    for name, found in program.run().items():
        assert (found.reshape(3, width) == expected[name]).all(), name


def test_private_and_shared_buffers(program, either_form):
    width, values = program.device.width, np.arange(program.lanes) % 5
    slot = program.op(Op.AND, program.index, u32(3))
    for kind in [*NUMBERS, Type.BOOL]:
        value, own = program.input(values.astype(kind.value)), Buffer("own", kind, 4)
        for index in range(4):
            program.do(Op.STORE, u32(index), zero(kind), buffer=own)
        program.do(Op.STORE, slot, value, buffer=own)
        program.output((kind, "own"), program.op(Op.LOAD, u32(1), to=kind, buffer=own))
        if kind is not Type.BOOL:
            shared = Buffer("shared", kind, width, shared=True)
            program.do(Op.STORE, program.lane, value, buffer=shared)
            program.do(Op.SYNC_LANES)
            mirror = program.op(Op.XOR, program.lane, u32(width - 1))
            program.output((kind, "shared"), program.op(Op.LOAD, mirror, to=kind, buffer=shared))
    expected = {"own": values * (np.arange(program.lanes) % 4 == 1), "shared": values.reshape(3, -1)[:, ::-1]}
    for (kind, where), found in program.run().items():
        assert (found == expected[where].ravel().astype(kind.value)).all(), (kind, where)


@pytest.mark.parametrize("kind", NUMBERS, ids=str)
def test_atomics(program, kind, either_form):
    updates = {Op.ATOMIC_EXCHANGE: lambda old, new: new}
    if kind.is_integer or kind.bits in program.device.traits.float_atomic_add:
        updates[Op.ATOMIC_ADD] = np.add
    if kind.is_integer:
        updates |= {Op.ATOMIC_MIN: np.minimum, Op.ATOMIC_MAX: np.maximum, Op.ATOMIC_AND: np.bitwise_and}
        updates |= {Op.ATOMIC_OR: np.bitwise_or, Op.ATOMIC_XOR: np.bitwise_xor}
    old, new = (
        np.resize(values, program.lanes).astype(kind.value) for values in ([5, -3, 9], [-6, 12, 9, 7])
    )
    value, cells, expected = program.input(new), {}, {}

    def atomic(op, *operands):
        cells[op] = old.copy()
        place = (*program.address(cells[op]), program.index)
        if op is Op.ATOMIC_STORE:
            program.do(op, *place, *operands, element=kind)
        else:
            program.output(op, program.op(op, *place, *operands, to=kind, element=kind))

    for op, update in updates.items():
        atomic(op, value)
        expected[op] = update(old, new)
    atomic(Op.ATOMIC_LOAD)
    atomic(Op.ATOMIC_STORE, value)
    expected |= {Op.ATOMIC_LOAD: old, Op.ATOMIC_STORE: new}
    if kind.is_integer:
        atomic(Op.ATOMIC_CAS, Const(kind, 5), value)
        expected[Op.ATOMIC_CAS] = np.where(old == 5, new, old)
    for op, returned in program.run().items():
        assert (returned == old).all(), op
    for op, cell in cells.items():
        assert (cell == expected[op]).all(), op


def test_the_last_workgroup_to_finish_sees_what_all_wrote(vulkan_device):
    program = Program(vulkan_device, workgroups=64)
    data = program.address(np.zeros(program.lanes, np.uint32))
    finished = program.address(np.zeros(1, np.uint32))
    program.do(Op.STORE, *data, program.index, program.index, element=Type.U32)
    program.do(Op.SYNC_LANES)
    ticket, total, cursor = (program.op(Op.COPY, start) for start in (u32(0), u32(0), program.lane))
    with program.when(program.test(Op.EQ, program.lane, u32(0))):
        program.do(Op.RELEASE)
        program.op(Op.ATOMIC_ADD, *finished, u32(0), u32(1), into=ticket, element=Type.U32)
        program.do(Op.ACQUIRE)
    program.do(Op.SYNC_LANES)
    with program.when(program.op(Op.ANY, program.test(Op.EQ, ticket, u32(63)))), program.loop():
        program.break_if(program.test(Op.LE, u32(program.lanes), cursor))
        program.op(Op.ADD, total, program.op(Op.LOAD, *data, cursor, element=Type.U32), into=total)
        program.op(Op.ADD, cursor, u32(vulkan_device.width), into=cursor)
    program.output("total", total)
    assert program.run()["total"].sum() == sum(range(program.lanes))


def access(op, element):
    target = Var("x", element.loaded)
    values = () if op in (Op.LOAD, Op.ATOMIC_LOAD) else (zero(element.loaded),)
    return Instr(op, target, (*NOWHERE_IN_MEMORY, *values), element=element)


@pytest.mark.parametrize(
    ("instruction", "features"),
    [
        (access(Op.LOAD, Type.F32), set()),
        (access(Op.ATOMIC_EXCHANGE, Type.F32), set()),
        (access(Op.LOAD, Type.BOOL), {Feature.INT8, Feature.STORAGE_8_BIT}),
        (access(Op.LOAD, Type.F16), {Feature.FLOAT16, Feature.STORAGE_16_BIT}),
        (access(Op.LOAD, Type.I64), {Feature.INT64}),
        (access(Op.LOAD, Type.F64), {Feature.FLOAT64}),
        (access(Op.ATOMIC_MAX, Type.U64), {Feature.INT64, Feature.INT64_ATOMICS}),
        (access(Op.ATOMIC_ADD, Type.F32), {Feature.FLOAT32_ATOMIC_ADD}),
        (access(Op.ATOMIC_ADD, Type.F64), {Feature.FLOAT64, Feature.FLOAT64_ATOMIC_ADD}),
        (Instr(Op.PACK, Var("x", Type.F64), (u32(0), u32(0))), {Feature.FLOAT64}),
        (Instr(Op.CLOCK, Var("x", Type.U32), ()), {Feature.CLOCK}),
    ],
)
def test_a_module_needs_only_what_it_uses(instruction, features):
    assert generate(Kernel([instruction], 128), Target()).features == features


def test_the_shape_of_a_module(disassemble):
    x = Var("x", Type.U32)
    text = disassemble([Instr(Op.LANE, x, ()), Switch(x, [((1, 2), [access(Op.LOAD, Type.U32)])])])
    for expected in ("Version: 1.5", "LocalSize 64 1 1", "OpSwitch", "Aligned|NonPrivatePointer 4"):
        assert expected in text
    assert "Int64" not in text
    assert "_ptr_Function" not in text


def test_float_modes_follow_the_target_and_the_widths_in_use(disassemble):
    body = [Instr(Op.ADD, Var("x", Type.F32), (zero(Type.F32), zero(Type.F32)))]
    assert "NoContraction" in disassemble(body)
    assert "Preserve" not in disassemble(body)
    text = disassemble(body, Target(False, frozenset({32, 64}), frozenset({32}), frozenset({16, 32})))
    modes = [line.split(maxsplit=2)[2] for line in text.splitlines() if "OpExecutionMode" in line]
    assert modes[1:] == ["SignedZeroInfNanPreserve 32", "DenormPreserve 32", "RoundingModeRTE 32"]


@pytest.mark.parametrize(("chains", "scope"), [(True, 3), (False, 1)], ids=["subgroup", "device"])
def test_lanes_sync_at_device_scope_unless_visibility_chains(disassemble, chains, scope):
    text = disassemble([Instr(Op.SYNC_LANES, None, ())], Target(visibility_chains=chains))
    assert f"OpControlBarrier %uint_3 %uint_{scope} %uint_{0x6148}" in text


def test_matrices_are_aligned_and_start_from_a_uniform_value(disassemble):
    lane, own = Var("lane", Type.U32), Var("own", Type.F32)
    notes, staging = (Buffer("", Type.U32, length, shared=True) for length in (13, 256))
    convert, units = Instr(Op.CONVERT, own, (lane,)), MatrixUnits(16, 16, 16, (Type.F16,))
    store = FragmentAccess((), (own,) * 4, convert.span, units, staging, Placement(0, 16))
    text = disassemble(
        [Instr(Op.LANE, lane, ()), Instr(Op.STORE, None, (lane, lane), buffer=notes), convert, store]
    )
    assert re.findall(r"OpTypeArray %uint %uint_(\d+)", text) == ["16", "256"]
    assert re.findall(r"OpCompositeConstruct \S+ (\S+)", text) == ["%float_0"]


def test_a_vote_decides_each_branch_that_decides_a_collective(disassemble):
    flag, vote, count = Var("flag", Type.BOOL), Var("vote", Type.BOOL), Var("count", Type.U32)
    lane, meet = Var("lane", Type.U32), Instr(Op.COUNT, count, (ir.TRUE,))
    start = [Instr(Op.LANE, lane, ()), Instr(Op.LT, flag, (lane, u32(64)))]

    def added_votes(*body):
        plain, voted = (disassemble([*start, *body], Target(proves_convergence=on)) for on in (False, True))
        return voted.count("OpGroupNonUniformBallot ") - plain.count("OpGroupNonUniformBallot ")

    assert added_votes(ir.If(flag, [ir.If(flag, [], [meet])])) == 2
    assert added_votes(ir.If(flag, [ir.copy(count, lane)]), meet) == 0
    assert added_votes(Instr(Op.ANY, vote, (flag,)), ir.If(vote, [meet])) == 0
    assert added_votes(ir.Loop([ir.If(flag, [ir.If(flag, [ir.Break()])]), meet])) == 2
    assert added_votes(ir.Loop([ir.Loop([ir.If(flag, [ir.Break()])]), meet, ir.Break()])) == 0


def test_only_variables_that_leave_a_loop_are_pinned():
    outside, inner, carried, leaves, counter = (ir.Var("", ir.Type.U32) for _ in range(5))
    nested = ir.Loop([ir.copy(inner, outside), ir.copy(leaves, inner), ir.copy(counter, counter), ir.Break()])
    outer = ir.Loop([ir.copy(carried, leaves), ir.copy(counter, carried), nested])
    assert leaving_loops([ir.copy(outside, ir.u32(0)), outer]) == {leaves, counter}
