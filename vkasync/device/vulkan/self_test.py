"""Finds out by experiment what drivers misreport or never report: width, loop cap and clock rate."""

from __future__ import annotations

import statistics
import struct
import time
from collections.abc import Callable, Set
from typing import NamedTuple

from vkasync.device.interface import Device, Region
from vkasync.ir.nodes import TRUE, Break, If, Instr, Kernel, Loop, Op, Operand, Stmt, Type, Var, copy, u32
from vkasync.lang.errors import DeviceError
from vkasync.spirv_gen import Feature

_LONG_LOOP = 70_000  # just past the one cap that is known, 65,535
_CLOCK_SECONDS = (0.002, 0.1)  # the least and the most to spend on the clock
_LEAST_CLOCK_RATE = 1e6  # a clock that seems slower does not work


class Findings(NamedTuple):
    loop_cap: int | None
    clock_rate: float | None


class _Report(NamedTuple):
    """What each lane stores."""

    lanes: int
    chosen: int
    rank: int
    first: int
    any_is_last: int
    mirrored: int
    total: int
    trips: int
    noise: int
    clock: int  # a reading of the device's clock, or the loop's length by the subgroup's


def self_test(device: Device, features: Set[Feature]) -> Findings:
    """Raises `DeviceError` unless a workgroup is one sound subgroup of the device's width."""
    width, layout = device.width, struct.Struct(f"{len(_Report._fields)}I")
    clock = next((each for each in (Feature.CLOCK, Feature.SUBGROUP_CLOCK) if each in features), None)
    pipeline = device.build(_kernel(width, clock))
    memory = device.allocate(width * layout.size)
    everything = Region(memory, 0, memory.nbytes)

    def run(trips: int) -> list[_Report]:
        parameters = (memory.address & 0xFFFFFFFF, memory.address >> 32, trips)
        fetched = device.dispatch(pipeline, 1, parameters, clear=[everything], fetch=everything)
        return [_Report(*fields) for fields in layout.iter_unpack(fetched)]

    reports = run(_LONG_LOOP)
    for lane, report in enumerate(reports):
        for name, expected in _expected(lane, width).items():
            if getattr(report, name) != expected:
                raise DeviceError(
                    f"{device.info.name} claims a subgroup size of {width} but fails the self-test at that "
                    f"size (lane {lane} found {name} = {getattr(report, name)}, not {expected}), so its "
                    "results would be wrong. Choose another size or device."
                )
    trips = min(report.trips for report in reports)
    if clock is Feature.SUBGROUP_CLOCK:
        clock_rate = _local_clock_rate(lambda count: run(count)[0].clock)
    else:
        clock_rate = clock and _clock_rate(lambda: run(0)[0].clock)
    pipeline.free()
    memory.free()
    return Findings(trips if trips < _LONG_LOOP else None, clock_rate)


def _expected(lane: int, width: int) -> dict[str, int]:
    return {
        "lanes": width,
        "chosen": len(range(0, width, 3)),
        "rank": len(range(0, lane, 3)),
        "first": width - 1,
        "any_is_last": 1,
        "mirrored": (width - 1 - lane) ** 2,
        "total": sum(other**2 for other in range(width)),
    }


def _kernel(width: int, clock: Feature | None) -> Kernel:
    body: list[Stmt] = []

    def value(op: Op, *args: Operand, kind: Type = Type.U32) -> Var:
        target = Var(op.name.lower(), kind)
        body.append(Instr(op, target, args))
        return target

    low, high, wanted_trips = (value(Op.PARAMETER, u32(index)) for index in range(3))
    lane = value(Op.LANE)
    square = value(Op.MUL, lane, lane)
    is_chosen = value(Op.EQ, value(Op.REM, lane, u32(3)), u32(0), kind=Type.BOOL)
    is_last = value(Op.EQ, lane, u32(width - 1), kind=Type.BOOL)
    trips, noise = Var("trips", Type.U32), Var("noise", Type.U32)
    fields: dict[str, Operand] = {
        "lanes": value(Op.COUNT, TRUE),
        "chosen": value(Op.COUNT, is_chosen),
        "rank": value(Op.RANK, is_chosen),
        "first": value(Op.FIRST, is_last),
        "any_is_last": value(Op.SELECT, value(Op.ANY, is_last, kind=Type.BOOL), u32(1), u32(0)),
        "mirrored": value(Op.SHUFFLE, square, value(Op.XOR, lane, u32(width - 1))),
        "total": value(Op.LANE_SUM, square),
        "trips": trips,
        "noise": noise,
        "clock": value(Op.CLOCK) if clock else u32(0),
    }

    # `noise` has no closed form, so the driver has to run the loop.
    is_done = Var("is_done", Type.BOOL)
    step: list[Stmt] = [
        Instr(Op.LE, is_done, (wanted_trips, trips)),
        If(is_done, [Break()]),
        Instr(Op.MUL, noise, (noise, u32(2654435761))),
        Instr(Op.XOR, noise, (noise, trips)),
        Instr(Op.ADD, trips, (trips, u32(1))),
    ]
    body += [copy(trips, u32(0)), copy(noise, lane), Loop(step)]
    if clock is Feature.SUBGROUP_CLOCK:
        fields["clock"] = value(Op.SUB, value(Op.CLOCK), fields["clock"])

    # The remainder keeps a driver whose lanes are out of range inside the allocation.
    row = value(Op.MUL, value(Op.REM, lane, u32(width)), u32(len(fields)))
    for column, name in enumerate(_Report._fields):
        index = value(Op.ADD, row, u32(column))
        body.append(Instr(Op.STORE, None, (low, high, index, fields[name]), element=Type.U32))
    return Kernel(body, width)


def _local_clock_rate(ticks_for: Callable[[int], int]) -> float | None:
    """A loop lies within the host's time for its dispatch, so each run bounds the rate from below."""
    rates = []
    for doublings in range(12):
        before, ticks, after = time.perf_counter(), ticks_for(_LONG_LOOP << doublings), time.perf_counter()
        rates.append(ticks / (after - before))
        if len(rates) >= 3 and after - before > 2 * _CLOCK_SECONDS[0]:
            break
    rate = statistics.median(rates[-3:])  # Intel's clock jumps when a subgroup is preempted
    return rate if rate >= _LEAST_CLOCK_RATE else None


def _clock_rate(read_clock: Callable[[], int]) -> float | None:
    """Each reading falls between two host times, so any two readings bound the rate from both sides."""
    shortest, longest = _CLOCK_SECONDS
    samples: list[tuple[float, int, float]] = []
    at_least, at_most = 0.0, float("inf")
    while at_most > 1.2 * at_least and (len(samples) < 4 or samples[-1][2] - samples[0][0] < longest):
        before, reading, after = time.perf_counter(), read_clock(), time.perf_counter()
        for earlier_before, earlier_reading, earlier_after in samples:
            ticks = (reading - earlier_reading) % 2**32
            if before - earlier_after >= shortest and ticks < 2**31:
                at_least = max(at_least, ticks / (after - earlier_before))
                at_most = min(at_most, ticks / (before - earlier_after))
        samples.append((before, reading, after))
        time.sleep(shortest / 2)
    return 0.98 * at_least or None  # the margin is for clocks that advance in steps
