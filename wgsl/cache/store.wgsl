// Writes k and v [rows, kv_heads * HEAD] to the cache row places[row].x. A thread takes one quad.

#include "lib/math.wgsl"
#include "cache/{KEY_TYPE}.wgsl" as keys
#include "cache/{VALUE_TYPE}.wgsl" as values

struct Args { rows: u32, kv_heads: u32 }
var<storage, read> k: array<vec4f>;
var<storage, read> v: array<vec4f>;
var<storage, read> places: array<vec4u>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x / HEAD / args.kv_heads;
    if row >= args.rows { return; }
    let d = id.x % HEAD;
    var peaks = vec2f();
    #if BLOCKS
    for (var i = d / 8u * 8u; i < min(d / 8u * 8u + 8u, HEAD); i++) {
        peaks = max(peaks, vec2f(max4(abs(k[id.x - d + i])), max4(abs(v[id.x - d + i]))));
    }
    #endif
    let index = places[row].x * args.kv_heads + id.x / HEAD % args.kv_heads;
    store_keys(index, d, k[id.x], peaks.x);
    store_values(index, d, v[id.x], peaks.y);
}
