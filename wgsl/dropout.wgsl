// y = x * mask * boost + addend, where mask drops a value whose 32 random bits fall below
// `threshold`. The bits follow from the row's key, `salt` and the column, so the backward pass
// finds the same mask without storing it. A thread handles one quad.

struct Args { rows: u32, width: u32, salt: u32, threshold: u32, boost: f32 }
var<storage, read> x: array<vec4f>;
var<storage, read> keys: array<u32>;
#if ADDEND
var<storage, read> addend: array<vec4f>;
#endif
var<storage, read_write> y: array<vec4f>;

#include "lib/scramble.wgsl"

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x / args.width;
    if row >= args.rows { return; }
    let columns = 4u * (id.x % args.width) + vec4u(0u, 1u, 2u, 3u);
    let bits = scramble(scramble(vec4u(keys[row])) ^ scramble(columns + args.salt));
    var value = select(vec4f(), x[id.x] * args.boost, bits >= vec4u(args.threshold));
    #if ADDEND
    value += addend[id.x];
    #endif
    y[id.x] = value;
}
