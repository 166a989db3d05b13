// y = x * factor[0]. A thread makes one quad.

struct Args { quads: u32 }
var<storage, read> x: array<vec4f>;
var<storage, read> factor: array<f32>;
var<storage, read_write> y: array<vec4f>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < args.quads { y[id.x] = x[id.x] * factor[0]; }
}
