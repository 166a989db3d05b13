fn activation(x: vec4f) -> vec4f { return sigmoid(x); }
fn slope(x: vec4f) -> vec4f { return sigmoid(x) * sigmoid(-x); }
