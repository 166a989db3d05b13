// Q4_K: 256 values in 144 bytes, with levels of 4 bits.

#include "weights/lib/k_scales.wgsl"

struct Block { header: vec4u, levels: array<u32, 32> }
var<storage, read> weights: array<Block>;
struct Packed { header: vec4u, levels: u32, group: u32 }

fn fetch_weights(quad: u32) -> Packed {
    let block = &weights[quad / 64u];
    return Packed((*block).header, (*block).levels[nibble_word(quad)], quad / 8u % 8u);
}

fn unpack_weights(packed: Packed) -> vec4f {
    return group_values(packed.header, packed.group, nibbles(packed.levels, packed.group % 2u), 16.0);
}
