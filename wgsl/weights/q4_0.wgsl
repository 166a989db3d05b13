// Q4_0: 32 values in 9 halfwords, each d * (level - 8).
//
//   f16 d, 16 bytes with levels 0-15 in the low nibbles and levels 16-31 in the high

#include "weights/lib/halfwords.wgsl"

struct Packed { d: u32, levels: vec2u, quad: u32 }

fn fetch_weights(quad: u32) -> Packed {
    let start = quad / 8u * 9u;
    return Packed(fetch_halfword(start), fetch_bytes(start + 1u + quad % 4u * 2u), quad);
}

fn unpack_weights(packed: Packed) -> vec4f {
    // A block's index is odd when its start is.
    let block = packed.quad / 8u;
    let levels = nibbles(joined(packed.levels, block + 1u), packed.quad / 4u % 2u);
    return centred(levels, 16.0 * upper_f16(raised(packed.d, block)));
}
