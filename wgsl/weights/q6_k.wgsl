// Q6_K: 256 values in 105 halfwords, each d * scale * (level - 32), in two sides of 4 runs of 32.
//
//   128 bytes    the low 4 bits, 64 bytes a side: runs 0-1 in the low nibbles, 2-3 in the high
//   64 bytes     the top 2 bits, 32 bytes a side: run r in bits 2r and 2r + 1
//   16 bytes     a signed scale for every 16 values
//   f16 d

#include "weights/lib/halfwords.wgsl"

struct Packed { low: vec2u, top: vec2u, scale: u32, d: u32, quad: u32 }

fn fetch_weights(quad: u32) -> Packed {
    let start = quad / 64u * 105u;
    let side = quad / 32u % 2u;
    return Packed(
        fetch_bytes(start + side * 32u + quad % 16u * 2u),
        fetch_bytes(start + 64u + side * 16u + quad % 8u * 2u),
        fetch_halfword(start + 96u + quad / 8u % 8u),
        fetch_halfword(start + 104u),
        quad);
}

fn unpack_weights(packed: Packed) -> vec4f {
    // A block's index is odd when its start is.
    let block = packed.quad / 64u;
    let run = packed.quad / 8u % 4u;
    let top = (joined(packed.top, block) << (6u - 2u * run)) & 0xc0c0c0c0u;
    let levels = top | (nibbles(joined(packed.low, block), run / 2u) >> 2u);
    let scale_byte = (2u * block + packed.quad / 4u) % 4u;
    let scale = bitcast<i32>(packed.scale << (24u - 8u * scale_byte)) >> 24u;
    return centred(levels, 64.0 * upper_f16(raised(packed.d, block)) * f32(scale));
}
