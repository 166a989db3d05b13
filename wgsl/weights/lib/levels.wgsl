// What the quantised formats share: turning scales and levels into f32.

// The f16 in the upper 16 bits. unpack2x16float may flush subnormals, and many scales are subnormal.
fn upper_f16(word: u32) -> f32 {
    let as_normal = bitcast<f32>(((word & 0x7fff0000u) >> 3u) + (112u << 23u));
    // The second term takes the implied 1 away, and is the smaller only if the exponent is 0.
    let magnitude = min(as_normal, fma(as_normal, 2.0, -0x1p-14f));
    return bitcast<f32>(bitcast<u32>(magnitude) | (word & 0x80000000u));
}

// least + level * scale, for a level of n bits at the top of each byte, and span = 2^n * scale.
fn level_values(bytes: u32, span: f32, least: f32) -> vec4f {
    let each = vec4u(bytes & 255u, extractBits(bytes, 8u, 8u), extractBits(bytes, 16u, 8u), bytes >> 24u);
    return fma(vec4f(each), vec4f(span / 256.0), vec4f(least));
}

// For levels that count from the middle of their range.
fn centred(bytes: u32, span: f32) -> vec4f { return level_values(bytes, span, -0.5 * span); }

// The low (0) or high (1) nibble of each byte, at the top of that byte.
fn nibbles(word: u32, high: u32) -> u32 { return (word << (4u - 4u * high)) & 0xf0f0f0f0u; }

// For `count` levels that count up from a minimum. `scales` is the f16 scale, then the f16 minimum.
fn above_minimum(bytes: u32, scales: u32, count: f32) -> vec4f {
    return level_values(bytes, count * upper_f16(scales << 16u), upper_f16(scales));
}

// Puts the low four bits of `top` above the `nibbles`. The product copies them 7 places apart,
// which brings bit i to the top of byte i.
fn five_bits(top: u32, low: u32) -> u32 {
    return (((top & 15u) * 0x10204080u) & 0x80808080u) | (low >> 1u);
}
