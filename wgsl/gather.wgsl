// y[row] = scale * table[indices[row]], for the indices in this part of the table: `count` rows
// from `first`. The part that starts at 0 also zeroes the other rows. A thread moves one quad.

#include "weights/{FORMAT}.wgsl"

struct Args { rows: u32, width: u32, first: u32, count: u32, scale: f32 }
var<storage, read> indices: array<u32>;
var<storage, read_write> y: array<vec4f>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x / args.width;
    if row >= args.rows { return; }
    // An index below `first` wraps round to one above `count`.
    let index = indices[row] - args.first;
    if index < args.count {
        y[id.x] = args.scale * unpack_weights(fetch_weights(index * args.width + id.x % args.width));
    } else if args.first == 0u {
        y[id.x] = vec4f();
    }
}
