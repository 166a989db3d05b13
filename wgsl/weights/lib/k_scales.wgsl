// Q4_K and Q5_K: a block is 8 groups of 32 values, each d * scale * level - d_min * minimum.
//
//   header.x    f16 d, f16 d_min
//   header.y    a byte for each of groups 0-3: its 6-bit scale, then the top 2 bits of group + 4's
//   header.z    the same for the minimums
//   header.w    a byte for each of groups 4-7: the low 4 bits of its scale, then of its minimum
//
// The low 4 bits of the levels follow, 32 bytes for two groups, the first in the low nibbles.

#include "weights/lib/levels.wgsl"

fn nibble_word(quad: u32) -> u32 { return quad / 16u % 4u * 8u + quad % 8u; }

// `bytes` has a level at the top of each byte, and there are `count` levels.
fn group_values(header: vec4u, group: u32, bytes: u32, count: f32) -> vec4f {
    let fields = header.yzw >> vec3u(group % 4u * 8u);
    let late = (vec2u(fields.z, fields.z >> 4u) & vec2u(15u)) | ((fields.xy >> vec2u(2u)) & vec2u(48u));
    let factors = vec2f(select(late, fields.xy & vec2u(63u), group < 4u));
    let span = count * upper_f16(header.x << 16u) * factors.x;
    return level_values(bytes, span, -upper_f16(header.x) * factors.y);
}
