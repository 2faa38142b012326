#version 460
#extension GL_GOOGLE_include_directive : require
#include "arrays.glsl"

layout(local_size_x = 128) in;
layout(push_constant) uniform Arguments { Uints source; Uints target; Ints order; uint count; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < count) target.at[i] = source.at[order.at[i]] * 5 + i & 0x7FFFFFFF;
}
