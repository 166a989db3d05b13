// table[indices[row]] = x[row], for the indices below `count`. A thread moves one quad.

struct Args { rows: u32, width: u32, count: u32 }
var<storage, read> x: array<vec4f>;
var<storage, read> indices: array<u32>;
var<storage, read_write> table: array<vec4f>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x / args.width;
    if row < args.rows && indices[row] < args.count {
        table[indices[row] * args.width + id.x % args.width] = x[id.x];
    }
}
