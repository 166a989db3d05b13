// Joins the blocks of single_query.wgsl into y [rows, heads * HEAD]. A workgroup takes a few quads
// of one head, and LANES threads split the blocks of each quad.

#include "attention/spans.wgsl"
#include "lib/lanes.wgsl"

struct Args { heads: u32, blocks: u32, window: u32 }
var<storage, read> partial: array<vec4f>;
var<storage, read_write> y: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let d = lane_row(group.x, thread);
    let span = span_of(group.z);
    var largest = LOWEST;
    var total = 0.0;
    var sum = vec4f();
    for (var block = thread % LANES; block < tiles(span.y - span.x, BLOCK); block += LANES) {
        let at = ((group.z * args.blocks + block) * args.heads + group.y) * (HEAD + 1u);
        let terms = partial[at + HEAD];
        let shrink = exp(vec2f(largest, terms.x) - max(largest, terms.x));
        total = total * shrink.x + terms.y * shrink.y;
        sum = sum * shrink.x + partial[at + min(d, HEAD - 1u)] * shrink.y;
        largest = max(largest, terms.x);
    }
    let shrink = exp(largest - lane_max(largest, thread));
    let joined = lane_sums(sum * shrink, thread) / lane_sum(total * shrink, thread);
    if d < HEAD && thread % LANES == 0u { y[(group.z * args.heads + group.y) * HEAD + d] = joined; }
}
