#version 460
#extension GL_GOOGLE_include_directive : require
#include "arrays.glsl"

// A workgroup makes 32 tiles by 64 outputs of one of the 36 products, 32 channels at a time through shared
// memory. Each invocation keeps 4 by 4 sums. Channels come in vectors of four.
layout(local_size_x = 16, local_size_y = 8) in;
layout(push_constant) uniform Arguments { Vectors patches; Vectors filters; Vectors products; int tiles; int vectors; };

shared vec4 left[32][8], right[32][16];

void main() {
    int x = int(gl_LocalInvocationID.x), y = int(gl_LocalInvocationID.y), id = 16 * y + x;
    int column = int(gl_GlobalInvocationID.x), first = int(gl_WorkGroupID.y) * 32, position = int(gl_WorkGroupID.z);
    vec4 sums[4] = vec4[4](vec4(0), vec4(0), vec4(0), vec4(0));
    for (int start = 0; start < vectors; start += 8) {
        vec4 a[2], b[4];
        [[unroll]] for (int i = 0; i < 2; i++) {
            int tile = first + id / 8 + 16 * i, k = start + id % 8;
            a[i] = vec4(0);
            if (tile < tiles && k < vectors) a[i] = patches.at[(position * tiles + tile) * vectors + k];
        }
        [[unroll]] for (int i = 0; i < 4; i++) {
            int k = 4 * start + y + 8 * i;
            b[i] = vec4(0);
            if (k < 4 * vectors && column < vectors) b[i] = filters.at[(position * 4 * vectors + k) * vectors + column];
        }
        barrier();
        [[unroll]] for (int i = 0; i < 2; i++) left[id / 8 + 16 * i][id % 8] = a[i];
        [[unroll]] for (int i = 0; i < 4; i++) right[y + 8 * i][x] = b[i];
        barrier();
        [[unroll]] for (int k = 0; k < 8; k++) {
            [[unroll]] for (int i = 0; i < 4; i++) {
                vec4 inputs = left[y + 8 * i][k];
                [[unroll]] for (int j = 0; j < 4; j++) sums[i] += inputs[j] * right[4 * k + j][x];
            }
        }
    }
    [[unroll]] for (int i = 0; i < 4; i++)
        if (first + y + 8 * i < tiles && column < vectors)
            products.at[(position * tiles + first + y + 8 * i) * vectors + column] = sums[i];
}
