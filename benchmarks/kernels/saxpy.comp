#version 460
#extension GL_GOOGLE_include_directive : require
#include "arrays.glsl"

layout(local_size_x = 512) in;
layout(push_constant) uniform Arguments { Vectors x; Vectors y; float a; uint vectors; };

void main() {
    uint i = (gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x) * 512 + gl_LocalInvocationIndex;
    if (i < vectors) y.at[i] += a * x.at[i];
}
