"""`va.glsl`: statements, variables, calls and refusals."""

import pickle
import shutil
import traceback
from typing import NamedTuple

import numpy as np
import pytest

import vkasync as va

pytestmark = pytest.mark.usefixtures("needs_glslang")

TABLE = [(37 * i + 11) % 101 for i in range(64)]
SOURCE = f"""#version 330 core
#define SQUARE(x) ((x) * (x))
precision highp float;
const int TABLE[64] = int[]({", ".join(map(str, TABLE))});
const vec2 CORNERS[3] = vec2[](vec2(1, 2), vec2(3, 4), vec2(5, 6));
int offset = 1000;
uint seed;
float huge[5000];
struct Ray {{ vec3 origin; vec3 direction; }};
struct Hit {{ bool found; float t; }};

int branches(int n) {{
    int total = 0;
    for (int i = 0; i < n; i++) {{
        if (i % 3 == 1 && total++ > 2 || i == 8) continue;
        switch (i % 7) {{
            case 0: total += 10;
            default: total += 100; if (total > 900) return -total; break;
            case 2: case 3: continue;
            case 4: while (true) {{ if (++total % 4 == 0) break; }}
            case 5: total += TABLE[i];
        }}
        total += int(CORNERS[i % 3][i & 1]);
    }}
    do {{ total += offset; }} while (total < 1500);
    return total;
}}
void swap(inout int a, inout int b) {{ int kept = a; a = b; b = kept; }}
void sort(inout int items[40]) {{
    for (int i = 1; i < 40; i++) for (int j = i; j > 0 && items[j - 1] > items[j]; j--) swap(items[j - 1], items[j]);
}}
int ranked(int rank) {{
    int items[40];
    for (int i = 39; i >= 0; i--) items[i] = TABLE[i];
    sort(items);
    return items[rank];
}}
uint next() {{ seed = seed * 1664525u + 1013904223u; return seed; }}
uint third(uint start) {{ seed = start; next(); next(); return next(); }}
bool over(int n) {{ bool found; if (n > 3) found = true; return found; }}
uint collatz(uint n) {{ uint steps = 0; for (; n != 1; steps++) n = (n & 1) == 1 ? 3 * n + 1 : n / 2; return steps; }}
void spin() {{ for (uint i = 0u; i <= 0xFFFFFFFFu; i++) {{}} }}
Hit plane(Ray ray) {{ return Hit(ray.direction.z < 0, -ray.origin.z / ray.direction.z); }}
float split(const in float x, out ivec2 parts, inout vec3 v) {{ parts = ivec2(x, -x); v.zx = v.xz; return SQUARE(x); }}
int kind(int x) {{ return 1; }}
int kind(uint x) {{ return 2; }}
int kind(float x) {{ return 3; }}
int kind(vec2 x) {{ return 4; }}
int kind(ivec2 x) {{ return 5; }}
int kind(double x) {{ return 6; }}
mat2 turn() {{ return mat2(0, 1, -1, 0); }}
vec2 apply(mat2 m, vec2 v) {{ return m * v; }}
int fetch(int i) {{
    return TABLE[i] / i;
}}
int lookup(int i) {{ return 1 + fetch(i); }}
float octaves(float x) {{ float sum = 0; for (int i = 0; i < 5; ++i) sum += sin(x *= 2); return sum; }}
uint where() {{ return gl_GlobalInvocationID.x; }}
float stash(int i) {{ huge[i] = 1; return huge[0]; }}
void wait() {{ barrier(); }}
int tie(int a, float b) {{ return 1; }}
int tie(float a, int b) {{ return 2; }}
void main() {{ wait(); }}
"""


class Ray(NamedTuple):
    origin: va.vec3
    direction: va.vec3


def branches(n):
    total = 0
    for i in range(n):
        total += i % 3 == 1
        if (i % 3 == 1 and total > 3) or i == 8 or i % 7 in (2, 3):
            continue
        if i % 7 in (4, 5):
            total += (4 - total % 4 if i % 7 == 4 else 0) + TABLE[i]
        else:
            total += 110 if i % 7 == 0 else 100
            if total > 900:
                return -total
        total += 1 + 2 * (i % 3) + i % 2
    return total + (1000 if total >= 500 else 2000)


@pytest.fixture(scope="module")
def lib(needs_glslang):
    return va.glsl(SOURCE)


@pytest.fixture(scope="module")
def simulator():
    with va.Executor("simulator", 4) as executor:
        yield executor


@pytest.mark.parametrize("device", ["simulator", 0])
def test_statements_and_variables(lib, device, needs_vulkan):
    @va.task
    async def row(out: va.Array2[int], n: int) -> None:
        out[n, 0], out[n, 1], out[n, 2] = lib.branches(n), lib.ranked(n), int(lib.over(n))
        out[n, 3], out[n, 4] = int(lib.third(va.u32(n)) >> 8), int(lib.collatz(va.u32(n + 1)))

    @va.task
    async def rows(out: va.Array2[int]) -> None:
        await va.each(row(out, n) for n in range(0, len(out), 2))

    def expected(n):
        seed, steps, at = n, 0, n + 1
        for _ in range(3):
            seed = (seed * 1664525 + 1013904223) % 2**32
        while at != 1:
            at, steps = 3 * at + 1 if at & 1 else at // 2, steps + 1
        return [branches(n), sorted(TABLE[:40])[n], n > 3, seed >> 8, steps]

    out = np.zeros((32, 5), np.int32)
    va.run(rows(out), device=device)
    assert out[::2].tolist() == [expected(n) for n in range(0, 32, 2)]


def test_values_going_in_and_out(lib, simulator):
    plane = pickle.loads(pickle.dumps(lib.plane))

    @va.task
    async def values(ray: Ray, x: va.f32) -> tuple[bool, float, float, int, va.vec3, int, va.vec2]:
        hit = plane(ray)
        square, parts, v = lib.split(v=ray.origin, x=x)
        kinds = 0
        for each in (lib.kind(1), lib.kind(va.u32(1)), lib.kind(x), lib.kind(va.vec2(x)), lib.kind(parts)):
            kinds = 10 * kinds + each
        column = lib.apply(va.mat2((1, 3), (0, 1)), lib.turn()[1])  # only its transpose would change this one
        return hit.found, hit.t, square, parts.y, v * 2, 10 * kinds + lib.kind(va.f64(x)), column

    result = simulator.run(values(Ray(va.vec3(1, 2, 3), va.vec3(0, 0, -2)), 2.5))
    assert result == (True, 1.5, 6.25, -2, (6, 4, 2), 123456, (-1, 0))


def test_an_endless_loop_is_preempted_and_cancelled(lib, simulator):
    @va.task
    async def endless() -> int:
        lib.spin()
        return 1

    @va.task
    async def brief() -> int:
        await va.yield_now()
        return 2

    @va.task
    async def race() -> tuple[int, int]:
        return await va.select(endless(), brief())

    assert simulator.run(race(), timeout=60) == (1, 2)


def test_a_short_counted_loop_has_no_resume_state(lib):
    @va.task
    async def noise(x: float) -> float:
        return lib.octaves(x)

    assert len(va.compile(noise).states) == 1


@pytest.mark.parametrize(("index", "error"), [(0, ZeroDivisionError), (64, IndexError), (-1, IndexError)])
def test_a_fault_shows_the_glsl_lines(lib, simulator, index, error):
    @va.task
    async def faulty(i: int) -> int:
        return lib.lookup(i)

    with pytest.raises(error) as caught:
        simulator.run(faulty(index))
    frames = traceback.extract_tb(caught.value.__traceback__)[-3:]
    assert [frame.name for frame in frames] == ["faulty", "lookup", "fetch"]
    assert frames[-1].line == "return TABLE[i] / i;"


def test_refused_calls(lib):
    def refusal(body):
        @va.task
        async def caller(x: float) -> None:
            body(x)

        with pytest.raises(va.CompileError) as caught:
            va.compile(caller)
        return str(caught.value)

    assert "cannot use `gl_GlobalInvocationID`" in refusal(lambda x: lib.where())
    assert "void wait() { barrier(); }" in refusal(lambda x: lib.wait())
    assert "may read the global `seed`" in refusal(lambda x: lib.next())
    assert "collatz(uint n) cannot take (f32)" in refusal(lambda x: lib.collatz(x))
    assert "is not given, but returned" in refusal(lambda x: lib.split(x, (1, 2), va.vec3(x)))
    assert "`huge` takes more than" in refusal(lambda x: lib.stash(1))
    assert "several overloads" in refusal(lambda x: lib.tie(1, 1))
    assert "has no attribute `absent`" in refusal(lambda x: lib.absent(x))
    with pytest.raises(TypeError, match="only a task"):
        lib.kind(1)


def test_errors_keep_their_line(tmp_path):
    text = "#version 450\r\nfloat f(float x) {\r\n    return x + y;  // é\r\n}"
    (file := tmp_path / "broken.glsl").write_bytes(text.encode("utf-8-sig"))
    for source in (text, file):
        with pytest.raises(va.CompileError, match="'y' : undeclared identifier") as caught:
            va.glsl(source)
        assert caught.value.lineno == 3
        assert "\n    return x + y;" in str(caught.value)
    assert caught.value.filename == str(file)
    with pytest.raises(va.CompileError, match="definition"):
        va.glsl("int g(); int f() { return g(); }")
    with pytest.raises(ValueError, match=r"pathlib\.Path"):
        va.glsl("noise.glsl")


def test_a_missing_glslang_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(va.CompileError, match="apt install glslang-tools"):
        va.glsl("int one() { return 1; }")
