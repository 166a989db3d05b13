// The tanh form of GELU, as x * sigmoid(2 u) with u = sqrt(2 / pi) * (x + 0.044715 x^3).

const TWICE_ROOT = 1.5957691216057308;
const CUBIC = 0.044715;

fn gelu_gate(x: vec4f) -> vec4f { return sigmoid(TWICE_ROOT * x * (1.0 + CUBIC * x * x)); }

fn activation(x: vec4f) -> vec4f { return x * gelu_gate(x); }

fn slope(x: vec4f) -> vec4f {
    let s = gelu_gate(x);
    return s + x * s * (1.0 - s) * TWICE_ROOT * (1.0 + 3.0 * CUBIC * x * x);
}
