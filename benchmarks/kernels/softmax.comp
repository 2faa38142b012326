#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#include "arrays.glsl"

// A subgroup holds a row of VECTORS times four columns in registers. It has SIZE lanes.
layout(local_size_x = 4 * SIZE) in;
layout(push_constant) uniform Arguments { Vectors x; Vectors y; uint rows; };

const uint HELD = (VECTORS + SIZE - 1) / SIZE;

void main() {
    uint row = (gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x) * 4 + gl_SubgroupID;
    if (row >= rows) return;
    vec4 held[HELD], top = vec4(-3e38), total = vec4(0);
    [[unroll]] for (uint i = 0; i < HELD; i++) {
        uint column = i * SIZE + gl_SubgroupInvocationID;
        held[i] = vec4(-3e38);
        if (VECTORS % SIZE == 0 || column < VECTORS) held[i] = x.at[row * VECTORS + column];
        top = max(top, held[i]);
    }
    float highest = subgroupMax(max(max(top.x, top.y), max(top.z, top.w)));
    [[unroll]] for (uint i = 0; i < HELD; i++) total += held[i] = exp(held[i] - highest);
    float scale = 1 / subgroupAdd(total.x + total.y + total.z + total.w);
    [[unroll]] for (uint i = 0; i < HELD; i++) {
        uint column = i * SIZE + gl_SubgroupInvocationID;
        if (VECTORS % SIZE == 0 || column < VECTORS) y.at[row * VECTORS + column] = held[i] * scale;
    }
}
