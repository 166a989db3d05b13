// Adds each `group` neighbouring rows of `width` quads into one. A thread makes one quad.

struct Args { quads: u32, width: u32, group: u32 }
var<storage, read> x: array<vec4f>;
var<storage, read_write> y: array<vec4f>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= args.quads { return; }
    let first = id.x / args.width * args.group * args.width + id.x % args.width;
    var sum = vec4f();
    for (var i = 0u; i < args.group; i++) { sum += x[first + i * args.width]; }
    y[id.x] = sum;
}
