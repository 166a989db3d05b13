// Q5_0: 32 values in 11 halfwords, each d * (level - 16).
//
//   f16 d, 32 bits with each level's top bit, 16 bytes with the other four as Q4_0 has them

#include "weights/lib/halfwords.wgsl"

struct Packed { d: u32, top: u32, low: vec2u, quad: u32 }

fn fetch_weights(quad: u32) -> Packed {
    let start = quad / 8u * 11u;
    let top = fetch_halfword(start + 1u + quad / 4u % 2u);
    return Packed(fetch_halfword(start), top, fetch_bytes(start + 3u + quad % 4u * 2u), quad);
}

fn unpack_weights(packed: Packed) -> vec4f {
    // A block's index is odd when its start is.
    let block = packed.quad / 8u;
    let side = packed.quad / 4u % 2u;
    let top = packed.top >> ((block + 1u + side) % 2u * 16u + packed.quad % 4u * 4u);
    let levels = five_bits(top, nibbles(joined(packed.low, block + 1u), side));
    return centred(levels, 32.0 * upper_f16(raised(packed.d, block)));
}
