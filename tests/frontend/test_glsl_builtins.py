"""GLSL's operators and built-in functions, against what glslang makes of the same text with constants."""

import math
import os

import numpy as np

import vkasync as va

DEVICE = os.environ.get("VKASYNC_DEVICE", "simulator")  # lavapipe takes seconds to compile this
INPUTS = """
    {0} float a = {1}0.375, b = {1}-2.75, c = {1}1.625;
    {0} int i = {2}-23, j = {2}5;
    {0} uint u = uint({2}0) + 0xF0000123u, w = uint({2}7);
    {0} vec3 p = vec3(a, b, c), q = vec3(c, 0.5, -a), n = normalize(q);
    {0} mat3 m = mat3(p, q, vec3(2, a, b));
    {0} mat2x3 tall = mat2x3(p, q);
    {0} double d = double(a) / 3.0lf;
"""
FOLDED = """
    a+b; a-b; a*b; a/b; -a; mod(b,c); i+j; i-j; i*j; i/j; j/-2; -i/j; -i%j; u/w; u%w; (u+w)>>8; (u<<w)>>8; i>>2; i<<j
    i&j; i|j; i^j; ~i; i<j; u<w; i>j; u>=w; i<=i; a<b; a>=b; a==a; a!=b; i==j; u!=w; (a<b)!=(i<j); !(a<b); (a<b)^^(i<j)
    int(b); uint(c); float(i); float(u); int(u); uint(i)>>8; bool(i); float(d*3.0lf); float((d-0.125lf+1e-12lf)*1e12lf)
    int(int64_t(i)*1000000000000l>>32); uint(uint64_t(u)*u>>40); float(uint64_t(i)); float(int64_t(u))
    round(b); roundEven(b+0.25); trunc(b); floor(b); ceil(b); fract(b); abs(b); abs(i); sign(b); sign(i); sign(j-5)
    radians(c); degrees(c); sin(c); cos(c); tan(a); asin(a); acos(a); atan(b); atan(a,b); pow(c,b); pow(c,3.0)
    exp(b); log(c); exp2(b); log2(c); sqrt(c); inversesqrt(c); min(a,b); max(a,b); min(i,j); max(u,w); min(p,0.5)
    clamp(p,-1.0,1.0); clamp(i,-3,j); clamp(u,1u,w); mix(p,q,a); mix(p,q,lessThan(p,q)); step(a,p); smoothstep(b,c,p)
    length(p); length(b); distance(p,q); dot(p,q); cross(p,q); normalize(p); faceforward(p,q,n); faceforward(p,-q,n)
    reflect(p,n); refract(normalize(p),n,a); refract(normalize(p),n,4.0); p*a; a/p; p.zyx; p.xx.y; p[j-3]; p==q; p!=q
    any(greaterThan(p,q)); all(greaterThan(p,q)); not(equal(p,p.xzz)); ivec3(p*4.0)>>1; uvec3(abs(p)*9.0)%w; isnan(a)
    isinf(a); m*p; p*m; (m*m)[1]; (m*a)[2]; (m+m)[0]; m[j-4]; m[j-3][j-4]; tall*p.xy; p*tall; outerProduct(p,q.xy)[1]
    matrixCompMult(m,m)[2]; a<b?p:q; mat2(m)[1]; float[3](a,b,c)[j-3]
"""
GIVEN = {
    "sinh(b)": math.sinh(-2.75),
    "cosh(b)": math.cosh(-2.75),
    "tanh(b*100.0)": -1,
    "asinh(b)": math.asinh(-2.75),
    "acosh(c)": math.acosh(1.625),
    "atanh(a)": math.atanh(0.375),
    "fma(a,b,c)": 0.59375,
    "ldexp(a,j)": 12,
    "modf(b,f), f": -2,
    "modf(b,f)": -0.75,
    "frexp(b,k)": -0.6875,
    "frexp(b,k), k": 2,
    "transpose(tall)[2]": (1.625, -0.375),
    "determinant(mat2(a,b,c,2))": 5.21875,
    "determinant(mat4(m)*2.0)": 16
    * np.linalg.det([[0.375, -2.75, 1.625], [1.625, 0.5, -0.375], [2, 0.375, -2.75]]),
    "inverse(m)*(m*p)": (0.375, -2.75, 1.625),
    "inverse(mat2(m))*(mat2(m)*p.xy)": (0.375, -2.75),
    "inverse(mat4(m))*vec4(m*p,3)": (0.375, -2.75, 1.625, 3),
    "floatBitsToUint(b)": 0xC0300000,
    "intBitsToFloat(j<<28)": 2.0**33,
    "bitCount(i)": 29,
    "ivec4(findLSB(i*8), findLSB(j-5), findMSB(i), findMSB(u))": (3, -1, 4, 31),
    "bitfieldReverse(u)": 0xC480000F,
    "ivec3(bitfieldExtract(i,1,j), bitfieldExtract(i,3,j-5), bitfieldExtract(i,0,j+27))": (-12, 0, -23),
    "bitfieldExtract(u,28,j-1)": 15,
    "uvec2(bitfieldInsert(u,w,4,j), bitfieldInsert(u,w,0,j+27))": (0xF0000073, 7),
    "uvec2(uaddCarry(u,u,x), x)": (0xE0000246, 1),
    "uvec2(usubBorrow(w,u,x), x)": (0x0FFFFEE4, 1),
    "umulExtended(u,w,x,y), uvec2(x,y)": (6, 0x900007F5),
    "imulExtended(i,j<<28,k,l), ivec2(k,l)": (-8, -805306368),
    "packUnorm4x8(vec4(p,1))": 0xFFFF0060,
    "packSnorm4x8(vec4(p,0))": 0x007F8130,
    "packUnorm2x16(p.xz)": 0xFFFF6000,
    "packSnorm2x16(p.xy)": 0x80013000,
    "unpackUnorm4x8(u)": (0x23 / 255, 1 / 255, 0, 0xF0 / 255),
    "unpackSnorm4x8(u+0x8000u)": (0x23 / 127, -1, 0, -16 / 127),
    "unpackUnorm2x16(u)": (0x123 / 65535, 0xF000 / 65535),
    "unpackSnorm2x16(u)": (0x123 / 32767, -4096 / 32767),
    "uvec2(packHalf2x16(p.xy), packHalf2x16(vec2(a*1e-6,c*1e6)))": (0xC1803600, 0x7C000006),
    "unpackHalf2x16(u)*vec2(1<<24,1)": (0x123, -8192),
    "unpackDouble2x32(double(b))": (0, 0xC0060000),
    "packDouble2x32(uvec2(0,0xC0060000u+w-7u))": -2.75,
    # GLSL leaves the rest undefined.
    "ivec3(int(b*1e20), int(c*1e20), int(sqrt(b)))": (-(2**31), 2**31 - 1, 0),
    "uvec2(uint(b), uint(c*1e20))": (0, 2**32 - 1),
    "i%j": 2,
    "w<<j+28": 14,
    "(int(1u<<31)+j-5)/(j-6)": -(2**31),
    "pow(b,2.0)": 7.5625,
    "clamp(sqrt(b),a,c)": 0.375,
}
EXPRESSIONS = [each.strip() for line in FOLDED.strip().splitlines() for each in line.split(";")]
WIDENINGS = "\n".join(
    f"dvec4 wide({scalar} v) {{ return dvec4(v, 0, 0, 0); }}\n"
    + "".join(f"dvec4 wide({prefix}vec{n} v) {{ return dvec4(v{', 0' * (4 - n)}); }}\n" for n in (2, 3, 4))
    for scalar, prefix in {"float": "", "double": "d", "int": "i", "uint": "u", "bool": "b"}.items()
)


def function(name, inputs, expressions):
    cases = "".join(f"case {index}: return wide(({each}));\n" for index, each in enumerate(expressions))
    outputs = "float f; int k, l; uint x, y;"
    return f"dvec4 {name}(int zero, int row) {{ {inputs} {outputs} switch (row) {{\n{cases}}} }}\n"


def test_every_operation(needs_glslang):
    library = va.glsl(
        "#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require\n"
        + WIDENINGS
        + function("folded", INPUTS.format("const", "", ""), EXPRESSIONS)
        + function("computed", INPUTS.format("", "float(zero) + ", "zero + "), [*EXPRESSIONS, *GIVEN])
    )

    @va.task
    async def tabulate(zero: int, got: va.Array2[va.f64], wanted: va.Array2[va.f64]) -> None:
        for row in range(len(got)):
            got[row, 0], got[row, 1], got[row, 2], got[row, 3] = library.computed(zero, row)
            wanted[row, 0], wanted[row, 1], wanted[row, 2], wanted[row, 3] = library.folded(zero, row)

    got, wanted = (np.zeros((len(EXPRESSIONS) + len(GIVEN), 4)) for _ in range(2))
    va.run(tabulate(0, got, wanted), device=DEVICE)
    wanted[len(EXPRESSIONS) :] = [np.pad(np.ravel(each), (0, 4 - np.size(each))) for each in GIVEN.values()]
    rows = zip([*EXPRESSIONS, *GIVEN], got, wanted, strict=True)
    assert not [(text, ours, theirs) for text, ours, theirs in rows if not np.all(abs(ours - theirs) < 3e-5)]
