// gated.wgsl's y.

#include "activations/{ACTIVATION}.wgsl"

var<storage, read> gate: array<vec4f>;
var<storage, read> up: array<vec4f>;

fn input_scale(start: u32, thread: u32) -> f32 { return 1.0; }

fn input_quad(start: u32, i: u32) -> vec4f { return activation(gate[start + i]) * up[start + i]; }
