// gated.wgsl's y. See stored.wgsl.

#include "activations/{ACTIVATION}.wgsl"

var<storage, read> gate: array<vec4f>;
var<storage, read> up: array<vec4f>;

fn input_quad(start: u32, i: u32) -> vec4f { return activation(gate[start + i]) * up[start + i]; }

fn input_squares(start: u32, i: u32) -> f32 { return 0.0; }

fn input_scales(squares: vec4f, thread: u32) -> vec4f { return vec4f(1.0); }
