// Q5_1: 32 values in 6 words, each d * level + m.
//
//   f16 d, f16 m, then the levels as Q5_0 has them

#include "weights/lib/levels.wgsl"

var<storage, read> weights: array<u32>;
struct Packed { scales: u32, top: u32, low: u32, quad: u32 }

fn fetch_weights(quad: u32) -> Packed {
    let start = quad / 8u * 6u;
    return Packed(weights[start], weights[start + 1u], weights[start + 2u + quad % 4u], quad % 8u);
}

fn unpack_weights(packed: Packed) -> vec4f {
    let levels = five_bits(packed.top >> (4u * packed.quad), nibbles(packed.low, packed.quad / 4u));
    return above_minimum(levels, packed.scales, 32.0);
}
