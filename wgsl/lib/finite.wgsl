// WGSL leaves NaN and infinity indeterminate as floats, so they are told by their bits.
fn is_not_finite(bits: vec4u) -> vec4<bool> { return (bits << vec4u(1u)) >= vec4u(0xFF000000u); }
