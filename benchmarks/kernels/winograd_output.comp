#version 460
#extension GL_GOOGLE_include_directive : require
#include "arrays.glsl"

layout(local_size_x = 128) in;
layout(push_constant) uniform Arguments { Floats products; Floats images; int side; int tiles; int channels; };

vec4 gather(float v[6]) {
    float p = v[1] + v[2], q = v[1] - v[2], r = v[3] + v[4], s = v[3] - v[4];
    return vec4(v[0] + p + r, q + 2 * s, p + 4 * r, q + 8 * s + v[5]);
}

void main() {
    int id = int(gl_GlobalInvocationID.x), tile = id / channels, channel = id % channels, across = (side + 3) / 4;
    if (tile >= tiles) return;
    int image = tile / across / across, top = tile / across % across * 4, left = tile % across * 4;
    vec4 columns[6];
    [[unroll]] for (int x = 0; x < 6; x++) {
        float column[6];
        [[unroll]] for (int y = 0; y < 6; y++) column[y] = products.at[(6 * y + x) * tiles * channels + id];
        columns[x] = gather(column);
    }
    [[unroll]] for (int y = 0; y < 4; y++) {
        vec4 row = gather(float[6](columns[0][y], columns[1][y], columns[2][y], columns[3][y], columns[4][y], columns[5][y]));
        [[unroll]] for (int x = 0; x < 4; x++)
            if (top + y < side && left + x < side)
                images.at[((image * side + top + y) * side + left + x) * channels + channel] = row[x];
    }
}
