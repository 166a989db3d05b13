fn activation(x: vec4f) -> vec4f { return x * sigmoid(x); }
fn slope(x: vec4f) -> vec4f { return silu_slope(x); }
