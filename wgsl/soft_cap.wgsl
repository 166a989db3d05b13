// y = cap * tanh(x / cap). NaN and infinity pass as they are, to be noticed. A thread makes one quad.

#include "lib/finite.wgsl"

struct Args { quads: u32, cap: f32 }
var<storage, read> x: array<vec4u>;
var<storage, read_write> y: array<vec4u>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= args.quads { return; }
    let bits = x[id.x];
    // Some drivers' tanh overflows on large values, and beyond 10 it is 1 in f32.
    let capped = args.cap * tanh(clamp(bitcast<vec4f>(bits) / args.cap, vec4f(-10.0), vec4f(10.0)));
    y[id.x] = select(bitcast<vec4u>(capped), bits, is_not_finite(bits));
}
