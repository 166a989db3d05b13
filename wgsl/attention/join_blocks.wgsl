// Joins the blocks of single_query.wgsl into y [1, heads * HEAD]. A thread makes one quad.

#include "attention/spans.wgsl"

struct Args { heads: u32, window: u32 }
var<storage, read> partial: array<vec4f>;
var<storage, read_write> y: array<vec4f>;

@compute @workgroup_size(HEAD)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) d: u32) {
    var largest = LOWEST;
    var total = 0.0;
    var sum = vec4f();
    for (var block = 0u; block < tiles(span_of(0u).y - span_of(0u).x, 64u); block++) {
        let at = (block * args.heads + group.x) * (HEAD + 1u);
        let terms = partial[at + HEAD];
        let joined = max(largest, terms.x);
        let shrink = exp(vec2f(largest, terms.x) - joined);
        total = total * shrink.x + terms.y * shrink.y;
        sum = sum * shrink.x + partial[at + d] * shrink.y;
        largest = joined;
    }
    y[group.x * HEAD + d] = sum / total;
}
