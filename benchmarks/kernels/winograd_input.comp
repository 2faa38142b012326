#version 460
#extension GL_GOOGLE_include_directive : require
#include "arrays.glsl"

layout(local_size_x = 128) in;
layout(push_constant) uniform Arguments { Floats images; Floats patches; int side; int tiles; int channels; };

float[6] spread(float v[6]) {
    float p = v[4] - 4 * v[2], q = v[3] - 4 * v[1], r = v[4] - v[2], s = 2 * (v[3] - v[1]);
    return float[6](4 * v[0] - 5 * v[2] + v[4], p + q, p - q, r + s, r - s, 4 * v[1] - 5 * v[3] + v[5]);
}

void main() {
    int id = int(gl_GlobalInvocationID.x), tile = id / channels, channel = id % channels, across = (side + 3) / 4;
    if (tile >= tiles) return;
    int image = tile / across / across, top = tile / across % across * 4 - 1, left = tile % across * 4 - 1;
    float rows[6][6];
    [[unroll]] for (int y = 0; y < 6; y++) {
        [[unroll]] for (int x = 0; x < 6; x++) {
            rows[y][x] = 0;
            if (uint(top + y) < side && uint(left + x) < side)
                rows[y][x] = images.at[((image * side + top + y) * side + left + x) * channels + channel];
        }
    }
    [[unroll]] for (int y = 0; y < 6; y++) rows[y] = spread(rows[y]);
    [[unroll]] for (int x = 0; x < 6; x++) {
        float column[6] = spread(float[6](rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]));
        [[unroll]] for (int y = 0; y < 6; y++) patches.at[(6 * y + x) * tiles * channels + id] = column[y];
    }
}
