// Q8_0: 32 values in 17 halfwords, each d * level.
//
//   f16 d, 32 signed bytes

#include "weights/lib/halfwords.wgsl"

struct Packed { d: u32, levels: vec2u, start: u32 }

fn fetch_weights(quad: u32) -> Packed {
    let start = quad / 8u * 17u;
    return Packed(fetch_halfword(start), fetch_bytes(start + 1u + quad % 8u * 2u), start);
}

fn unpack_weights(packed: Packed) -> vec4f {
    let levels = joined(packed.levels, packed.start + 1u) ^ 0x80808080u;
    return centred(levels, 256.0 * upper_f16(raised(packed.d, packed.start)));
}
