"""Neighbouring loads of tiles share one branch."""

import numpy as np

import vkasync as va
from vkasync.ir import nodes as ir
from vkasync.ir.tiles import IfWide
from vkasync.link import pipeline
from vkasync.passes.tile_loads import join_tile_loads


@va.task(scope="subgroup")
async def blend(layers: va.Array3[float], out: va.Array2[float], top: int) -> None:
    a, b, c, at, shape = layers[0], layers[1], layers[2], (top, 0), (16, 16)
    blended = va.tile.map(
        lambda x, y, z: x + 10 * y + 100 * z,
        va.tile.load(a, at, shape),
        va.tile.load(b, at, shape),
        va.tile.load(c, at, shape),
    )
    va.tile.store(out, (0, 0), blended)


def test_three_loads_join_into_well_formed_code(monkeypatch):
    statements = []

    def join_and_record(tasks):
        join_tile_loads(tasks)
        statements.extend(ir.walk(tasks[0].body))

    monkeypatch.setattr(pipeline, "join_tile_loads", join_and_record)
    monkeypatch.setenv("VKASYNC_CACHE_MB", "0")
    layers, out = np.arange(3 * 20 * 16, dtype=np.float32).reshape(3, 20, 16), np.ones((16, 16), np.float32)
    va.run(blend(layers, out, 8), device="simulator", subgroup_size=8)
    assert (out[:12] == np.tensordot([1, 10, 100], layers[:, 8:], 1)).all() and not out[12:].any()
    assert len(set(map(id, statements))) == len(statements)
    assert (
        sum(isinstance(each, IfWide) for each in statements) == 3
    )  # the loads of all rows or some, and the store
