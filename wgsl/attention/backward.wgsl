// The gradient of attention. A workgroup owns TILE rows of one head (see tiles.wgsl).

#include "attention/backward_operands.wgsl"
#include "attention/tiles.wgsl"

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) invocation: u32) {
    let thread = invocation % 256u;
    choose_head(group.x);
    // Early keys and late queries have the most work, so they start first.
    let tile = select(tiles(args.rows, TILE) - 1u - group.y, group.y, KEYS);
    let own = Range(tile * TILE, args.rows);
    let span = own_spans(own, thread);
    let end = span_of(row_of(own, TILE - 1u))[FIRST + 1u];

    var log_sum: vec4f;
    var centre: vec4f;
    #if !KEYS
    @unroll for (var i = 0u; i < 4; i++) {
        let term = terms[row_of(own, own_offset(thread, i)) * args.heads + head];
        log_sum[i] = term.x;
        centre[i] = term.y;
    }
    #endif

    var own_sums: Outputs;
    var value_sums: Outputs;
    for (var first = span_of(own.first)[FIRST]; first < end; first += TILE) {
        let other = Range(first, end);
        var p = dot_patch(0u, own, other, thread);
        var ds = dot_patch(1u, own, other, thread);
        @unroll for (var j = 0u; j < 4; j++) {
            let offset = thread % 16u + 16u * j;
            #if KEYS
            let term = terms[row_of(other, offset) * args.heads + head];
            log_sum = vec4f(term.x);
            centre = vec4f(term.y);
            #endif
            let seen = meets(first + offset, span[FIRST], span[FIRST + 1u]);
            p[j] = exp(select(vec4f(LOWEST), p[j] * args.scale - log_sum, seen));
            ds[j] = args.scale * p[j] * (ds[j] - centre);
        }
        add_weighted_rows(&own_sums, ds, 0u, other, thread);
        #if KEYS
        add_weighted_rows(&value_sums, p, 1u, other, thread);
        #endif
    }

    @unroll for (var i = 0u; i < 4; i++) {
        let row = own.first + own_offset(thread, i);
        @unroll for (var c = 0u; c < OUTPUTS; c++) {
            let d = thread % 16u + 16u * c;
            if row < args.rows && d < HEAD {
                let at = query_at(row) + d;
                d_own[at] = own_sums[c][i];
                #if KEYS
                dv[at] = value_sums[c][i];
                #endif
            }
        }
    }
}
