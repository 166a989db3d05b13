// Q4_1: 32 values in 5 words, each d * level + m.
//
//   f16 d, f16 m, 16 bytes of levels as Q4_0 has them

#include "weights/lib/levels.wgsl"

var<storage, read> weights: array<u32>;
struct Packed { scales: u32, levels: u32, side: u32 }

fn fetch_weights(quad: u32) -> Packed {
    let start = quad / 8u * 5u;
    return Packed(weights[start], weights[start + 1u + quad % 4u], quad / 4u % 2u);
}

fn unpack_weights(packed: Packed) -> vec4f {
    return above_minimum(nibbles(packed.levels, packed.side), packed.scales, 16.0);
}
