"""Vectors of f64s and small matrices give the same bits in a task and on the host, and agree with NumPy."""

import pickle

import numpy as np
import pytest

import vkasync as va


def algebra(m, n, v):
    mixed = (m * 2 - n / 4 + v).T
    return m @ n, mixed, va.inverse(m), m @ v, v @ m, va.det(m), (m[1, -1], m[0][1], m[:, 0][1], v @ v)


def running(matrix, vector):
    @va.task
    async def run(
        m: matrix, others: va.Array[matrix], v: vector
    ) -> tuple[matrix, matrix, matrix, vector, vector, float, tuple[float, float, float, float]]:
        return algebra(m, others[1], v)

    return run


@pytest.mark.parametrize(
    ("matrix", "vector", "device"),
    [(va.mat2, va.vec2, "python"), (va.mat3d, va.vec3d, "simulator"), (va.mat4, va.vec4, "simulator")],
)
def test_algebra(matrix, vector, device):
    rng, size, task = np.random.default_rng(0), len(vector()), running(matrix, vector)
    dtype = va.dtype(vector)["x"]
    with va.Executor(device=device, subgroup_size=4) as ex:
        for _ in range(3):
            pair, v = (
                rng.standard_normal((2, size, size)).astype(dtype),
                rng.standard_normal(size).astype(dtype),
            )
            (m, n), found = pair, ex.run(task(pair[0], pair, v))
            assert found == algebra(matrix(m), matrix(n), vector(v))
            expected = (m @ n, (m * 2 - n / 4 + v).T, np.linalg.inv(m), m @ v, v @ m, np.linalg.det(m))
            for each, wanted in zip(found, expected, strict=False):
                np.testing.assert_allclose(each, wanted, rtol=1000 * np.finfo(dtype).eps)
        for scale in (1e-25, 1e25):  # the determinant is out of an f32's range, but the inverse is not
            np.testing.assert_allclose(
                ex.run(task(m * scale, pair, v))[2], np.linalg.inv(m) / scale, rtol=1e-3
            )
        assert not np.isfinite(ex.run(task(np.ones_like(m), pair, v))[2]).any()


@va.task
async def spread(v: va.vec3d) -> va.mat3d:
    return va.mat3d(v * v.x, v * v.y, v * v.z)


@va.task
async def built(
    a: va.Array2[va.f32], points: va.Array[va.vec3d]
) -> tuple[va.mat2, va.mat3d, va.vec3d, va.vec3]:
    m = va.mat2(a) + va.mat2(1, 2, 3, 4) + va.mat2(a[0], (5, 6)) - 10 * va.mat2.identity() + va.mat2()
    normal = va.cross(points[0], va.vec3(a[:, 0], 1))
    return m, await va.sum(spread(point) for point in points), va.normalize(normal), va.vec3(points[1])


@pytest.mark.parametrize("device", ["simulator", "python"])
def test_constructors_and_sums(device):
    a, points = np.array([[1, 2], [3, 4]], np.float32), np.array([[0.1, 2, 3], [4, 5, 0.7]])
    with va.Executor(device=device, subgroup_size=4) as ex:
        m, moments, normal, rounded = ex.run(built(a, points))
        with pytest.raises(ValueError, match="needs an array of length 2 here, not 1"):
            ex.run(built(a[:1], points))
    assert m == ((-7, 6), (11, 4)) and rounded == (4, 5, np.float32(0.7))
    np.testing.assert_allclose(moments, points.T @ points, rtol=1e-15)
    assert normal == va.normalize(va.cross(va.vec3d(points[0]), va.vec3d(1, 3, 1)))
    assert pickle.loads(pickle.dumps(moments)) == moments and type(moments[0]) is va.vec3d


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda: va.mat3(1), "takes 3 rows"),
        (lambda: va.mat2((1, 2, 3), (4, 5, 6)), "2 components"),
        (lambda: va.mat3() @ va.vec2(), "cannot multiply"),
        (lambda: va.det(va.vec2()), "a matrix"),
        (lambda: va.length(va.mat2()), "vector"),
    ],
)
def test_refusals(wrong, message):
    @va.task
    async def main() -> None:
        wrong()

    with pytest.raises(va.CompileError, match=message):
        va.compile(main)
    with pytest.raises(TypeError, match=message):
        wrong()
