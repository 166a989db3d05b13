// forward.wgsl with no barrier, for software adapters: a thread takes one query of one head.

#include "attention/operands.wgsl"

var<storage, read_write> y: array<vec4f>;
var<storage, read_write> log_sums: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x / args.heads;
    if row >= args.rows { return; }
    choose_head(id.x % args.heads);
    var query: array<vec4f, HEAD>;
    @unroll for (var d = 0u; d < HEAD; d++) {
        query[d] = q[query_at(row) + d] * args.scale;
    }
    var sums: array<vec4f, HEAD>;
    var largest = LOWEST;
    var total = 0.0;
    let span = span_of(row);
    for (var key = span.x; key < span.y; key++) {
        var products = vec4f();
        @unroll for (var d = 0u; d < HEAD; d++) {
            products += query[d] * key_quad(0u, key, d);
        }
        let score = sum4(products);
        let factors = exp(vec2f(largest, score) - max(largest, score));
        largest = max(largest, score);
        total = total * factors.x + factors.y;
        @unroll for (var d = 0u; d < HEAD; d++) {
            sums[d] = sums[d] * factors.x + key_quad(1u, key, d) * factors.y;
        }
    }
    @unroll for (var d = 0u; d < HEAD; d++) {
        y[query_at(row) + d] = sums[d] / total;
    }
    log_sums[id.x] = largest + log(total);
}
