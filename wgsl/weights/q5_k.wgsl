// Q5_K: 256 values in 176 bytes, with levels of 5 bits. Bit g of byte i of `top` is the top bit of
// level i of group g.

#include "weights/lib/k_scales.wgsl"

struct Block { header: vec4u, top: array<u32, 8>, low: array<u32, 32> }
var<storage, read> weights: array<Block>;
struct Packed { header: vec4u, top: u32, low: u32, group: u32 }

fn fetch_weights(quad: u32) -> Packed {
    let block = &weights[quad / 64u];
    let low = (*block).low[nibble_word(quad)];
    return Packed((*block).header, (*block).top[quad % 8u], low, quad / 8u % 8u);
}

fn unpack_weights(packed: Packed) -> vec4f {
    let top = (packed.top << (7u - packed.group)) & 0x80808080u;
    let levels = top | (nibbles(packed.low, packed.group % 2u) >> 1u);
    return group_values(packed.header, packed.group, levels, 32.0);
}
