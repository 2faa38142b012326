#version 460
#extension GL_GOOGLE_include_directive : require
#include "arrays.glsl"

layout(local_size_x = 16, local_size_y = 16) in;
layout(push_constant) uniform Arguments { Ints image; int side; int limit; float left; float top; float pitch; };

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy);
    if (pixel.x >= side || pixel.y >= side) return;
    vec2 c = vec2(left, top) + pitch * vec2(pixel), z = vec2(0);
    int steps = 0;
    for (; steps < limit && z.x * z.x + z.y * z.y <= 4; steps++) z = vec2(z.x * z.x - z.y * z.y, 2 * z.x * z.y) + c;
    image.at[pixel.y * side + pixel.x] = steps;
}
