// One query against a block of 64 cached keys: a workgroup for each head and block, so that a
// long context fills the GPU. A thread scores one key, then sums one quad of the values.
//
//   q [1, heads * HEAD]     k, v [keys, kv_heads * HEAD]
//   partial [blocks, heads, HEAD + 1]: the weighted values, then (largest score, sum of weights)

#include "attention/spans.wgsl"

struct Args { heads: u32, kv_heads: u32, window: u32, scale: f32 }
var<storage, read> q: array<vec4f>;
var<storage, read> k: array<vec4f>;
var<storage, read> v: array<vec4f>;
var<storage, read_write> partial: array<vec4f>;

var<workgroup> scores: array<f32, 64>;

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let head = group.x;
    let first = span_of(0u).x + 64u * group.y;
    if first >= span_of(0u).y { return; }
    let count = min(64u, span_of(0u).y - first);
    let stride = args.kv_heads * HEAD;
    let start = first * stride + head / (args.heads / args.kv_heads) * HEAD;

    if thread < count {
        var products = vec4f();
        for (var d = 0u; d < HEAD; d++) {
            products = fma(q[head * HEAD + d], k[start + thread * stride + d], products);
        }
        scores[thread] = sum4(products) * args.scale;
    }
    workgroupBarrier();
    if thread >= HEAD { return; }
    var largest = LOWEST;
    for (var i = 0u; i < count; i++) { largest = max(largest, scores[i]); }
    var total = 0.0;
    var sum = vec4f();
    for (var i = 0u; i < count; i++) {
        let weight = exp(scores[i] - largest);
        total += weight;
        sum += weight * v[start + i * stride + thread];
    }
    let at = (group.y * args.heads + head) * (HEAD + 1u);
    partial[at + thread] = sum;
    if thread == 0u { partial[at + HEAD] = vec4f(largest, total, 0.0, 0.0); }
}
