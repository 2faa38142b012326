"""A captured float that has changed travels as data, and gives what the constant would."""

import math
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import vkasync as va
from vkasync.executor.compile import link_for, portable_options
from vkasync.link import program
from vkasync.link.cache import programs
from vkasync.spirv_gen import Target


@pytest.fixture(autouse=True)
def builds(tmp_path, monkeypatch):
    monkeypatch.setenv("VKASYNC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(programs, "_in_memory", {})
    made, build = [], program._build
    monkeypatch.setattr(program, "_build", lambda *args: made.append(args) or build(*args))
    return made


class Weights(NamedTuple):
    near: float
    far: float


def damped(x, factor):
    return x * factor + factor * factor


def uses(t):
    settings, weights, single = SimpleNamespace(t=t), Weights(1.0, t / 3), va.f32(t)

    @va.task
    async def many(x: float, n: int) -> tuple[float, float, float, float, float, float, float, bool, bool]:
        chosen = t if n > 1 else -t
        return (
            x * (t + 1e-9 - t),  # zero in f32
            x / t,
            math.sqrt(abs(t)) * math.sin(settings.t),
            damped(x, t),
            weights.far + single * single,
            min(x, 2 * t) + va.f32(t),
            chosen,
            x < t,
            n < t,
        )

    return many(1.75, 2)


def simulate(call):
    return va.run(call, device="simulator", subgroup_size=4)


def test_a_sweep_compiles_twice_and_gives_what_constants_give(builds):
    values = [0.1, 0.7, 1.0, 2.0000001, 2.0, -3.3, 1e6]
    swept = [simulate(uses(t)) for t in values]
    assert len(builds) == 2
    assert swept == [va.run(uses(t), device="python") for t in values]


def test_a_sweep_goes_on_in_later_processes(builds, monkeypatch):
    monkeypatch.setattr(program, "_scheduler", lambda *args: [])
    linked = []
    for t in np.linspace(0.1, 0.9, 5):
        programs._in_memory.clear()
        linked.append(link_for(uses(t), portable_options(4, target=Target())))
    assert len(builds) == 2
    assert len({each.kernel for each in linked[1:]}) == 1
    assert len({each.constants for each in linked}) == 5


def test_a_float_that_decides_the_code_compiles_for_each_decision(builds):
    def deciding(t):
        @va.task
        async def decide(x: float) -> float:
            if t > 1:
                return x * t
            if t < -1:
                raise ValueError(t)
            return x + int(t * 2)

        return decide(8.0)

    assert [simulate(deciding(t)) for t in (0.0, 0.25, 0.375, 0.75, 1.5, 2.5, 0.125)] == [
        8,
        8,
        8,
        9,
        12,
        20,
        8,
    ]
    assert len(builds) == 4
    for t in (-2.0, -3.0):
        with pytest.raises(ValueError) as caught:
            simulate(deciding(t))
        assert [(type(each), each) for each in caught.value.args] == [(float, t)]


def in_loops(t):
    def scaled(x, factor=t, *, offset=-t):
        return x * factor + offset

    @va.task
    async def item(i: int) -> float:
        x = float(i)
        while x < 100 * t:
            x = scaled(x, offset=1.0)
        return x

    @va.task(scope="subgroup")
    async def together() -> float:
        return va.subgroup.max(scaled(va.subgroup.lane))

    @va.task
    async def largest(n: int) -> float:
        return await va.reduce(
            lambda a, b: max(a, b, t),
            (item(i + j) for i in range(n) if i < t for j in range(int(i * t))),
            0.0,
        )

    @va.task
    async def main(n: int) -> tuple[float, float, float]:
        first, second = await va.join(largest(n), together())
        await va.yield_now()
        return first, second, t

    return main(5)


def test_floats_vary_in_defaults_ranges_and_subgroup_tasks(builds):
    values = [1.5, 2.25, 3.125]
    swept = [simulate(in_loops(t)) for t in values]
    assert len(builds) == 2
    programs._in_memory.clear()  # so that it is a constant again
    assert swept[-1] == simulate(in_loops(values[-1]))
    assert len(set(swept)) == len(builds) == 3


def test_a_float_that_must_be_a_constant_stays_one():
    def passing(t):
        @va.task
        async def child(factor: va.Const[float]) -> float:
            return factor * 2

        @va.task
        async def parent() -> float:
            return await child(t)

        return parent()

    assert [simulate(passing(t)) for t in (0.5, 1.5, 2.5)] == [1, 3, 5]
