// backward.wgsl with no barrier, for software adapters: a thread owns one row of one head.

#include "attention/backward_operands.wgsl"

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x / args.heads;
    if row >= args.rows { return; }
    choose_head(id.x % args.heads);
    var own: array<array<vec4f, 2>, HEAD>;
    @unroll for (var d = 0u; d < HEAD; d++) {
        own[d] = array(own_quad(0u, row, d), own_quad(1u, row, d));
    }
    var sums: array<array<vec4f, 2>, HEAD>;
    let span = span_of(row);
    for (var other_row = span[FIRST]; other_row < span[FIRST + 1u]; other_row++) {
        var other: array<array<vec4f, 2>, HEAD>;
        var products = array<vec4f, 2>();
        @unroll for (var d = 0u; d < HEAD; d++) {
            @unroll for (var side = 0u; side < 2; side++) {
                other[d][side] = other_quad(side, other_row, d);
                products[side] += own[d][side] * other[d][side];
            }
        }
        let term = terms[select(row, other_row, KEYS) * args.heads + head];
        let p = exp(sum4(products[0]) * args.scale - term.x);
        let ds = args.scale * p * (sum4(products[1]) - term.y);
        @unroll for (var d = 0u; d < HEAD; d++) {
            sums[d][0] += ds * other[d][0];
            if KEYS { sums[d][1] += p * other[d][1]; }
        }
    }
    @unroll for (var d = 0u; d < HEAD; d++) {
        d_own[query_at(row) + d] = sums[d][0];
        #if KEYS
        dv[query_at(row) + d] = sums[d][1];
        #endif
    }
}
