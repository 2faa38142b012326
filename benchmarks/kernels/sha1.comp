#version 460
#extension GL_GOOGLE_include_directive : require
#include "arrays.glsl"

layout(local_size_x = 256) in;
layout(push_constant) uniform Arguments { Uints ends; uint chains; uint hashes; };

uint rotate(uint x, int by) { return x << by | x >> (32 - by); }

// SHA-1 of the state's 20 bytes and the index's four.
void advance(inout uint state[5], uint index) {
    const uint start[5] = {0x67452301u, 0xEFCDAB89u, 0x98BADCFEu, 0x10325476u, 0xC3D2E1F0u};
    uint w[16] = {state[0], state[1], state[2], state[3], state[4], index, 0x80000000u, 0, 0, 0, 0, 0, 0, 0, 0, 192};
    uint a = start[0], b = start[1], c = start[2], d = start[3], e = start[4];
    [[unroll]] for (int t = 0; t < 80; t++) {
        if (t >= 16) w[t & 15] = rotate(w[t - 3 & 15] ^ w[t - 8 & 15] ^ w[t - 14 & 15] ^ w[t & 15], 1);
        uint mixed = t < 20 ? (b & c | ~b & d) + 0x5A827999u
                   : t < 40 ? (b ^ c ^ d) + 0x6ED9EBA1u
                   : t < 60 ? (b & c | b & d | c & d) + 0x8F1BBCDCu
                            : (b ^ c ^ d) + 0xCA62C1D6u;
        uint next = rotate(a, 5) + mixed + e + w[t & 15];
        e = d, d = c, c = rotate(b, 30), b = a, a = next;
    }
    state = uint[5](start[0] + a, start[1] + b, start[2] + c, start[3] + d, start[4] + e);
}

void main() {
    uint chain = gl_GlobalInvocationID.x;
    if (chain >= chains) return;
    uint state[5] = {0, 0, 0, 0, 0};
    for (uint index = chain; index < hashes; index += chains) advance(state, index);
    ends.at[chain] = state[4];
}
