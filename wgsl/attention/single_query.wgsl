// Decoding: one query against a block of its cached keys. There is a workgroup for each head, block
// and row, so that a long context fills the GPU. LANES threads score each key; then the threads
// split the block's keys and the head's quads among them to sum the values.
//
//   partial [rows, blocks, heads, HEAD + 1]: the weighted values, then (largest score, their weight)

#include "attention/operands.wgsl"
#include "lib/lanes.wgsl"

var<storage, read_write> partial: array<vec4f>;

const BLOCK = THREADS / LANES;
const PARTS = min(THREADS / HEAD, BLOCK);
const KEYS_A_PART = (BLOCK + PARTS - 1u) / PARTS;

var<workgroup> scores: array<f32, BLOCK>;
var<workgroup> part_sums: array<vec4f, THREADS>;

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    choose_head(group.x);
    let span = span_of(group.z);
    let first = span.x + BLOCK * group.y;
    if first >= span.y { return; }

    let key = first + thread / LANES;
    var products = vec4f();
    for (var d = thread % LANES; d < HEAD; d += LANES) {
        products = fma(q[query_at(group.z) + d], key_quad(0u, min(key, span.y - 1u), d), products);
    }
    let score = lane_sum(sum4(products), thread) * args.scale;
    if thread % LANES == 0u { scores[thread / LANES] = select(LOWEST, score, key < span.y); }
    workgroupBarrier();

    var largest = LOWEST;
    for (var i = 0u; i < BLOCK; i++) { largest = max(largest, scores[i]); }
    let d = thread % HEAD;
    var sum = vec4f();
    if thread / HEAD < PARTS {
        for (var n = 0u; n < KEYS_A_PART; n++) {
            let i = n * PARTS + thread / HEAD;
            let weight = select(0.0, exp(scores[min(i, BLOCK - 1u)] - largest), i < BLOCK);
            sum += weight * key_quad(1u, min(first + i, span.y - 1u), d);
        }
    }
    part_sums[thread] = sum;
    workgroupBarrier();

    let at = ((group.z * groups.y + group.y) * args.heads + head) * (HEAD + 1u);
    if thread < HEAD {
        for (var part = 1u; part < PARTS; part++) { sum += part_sums[part * HEAD + d]; }
        partial[at + d] = sum;
    } else if thread == THREADS - 1u {
        var total = 0.0;
        for (var i = 0u; i < BLOCK; i++) { total += exp(scores[i] - largest); }
        partial[at + HEAD] = vec4f(largest, total, 0.0, 0.0);
    }
}
