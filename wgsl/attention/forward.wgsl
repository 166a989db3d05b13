// y = softmax(scale * q k^T) v over each query's span, with a running maximum and sum.
// A workgroup owns TILE queries of one head (see tiles.wgsl).
// log_sums [rows, heads] is the log of each softmax's denominator.

#include "attention/operands.wgsl"
#include "attention/tiles.wgsl"

var<storage, read_write> y: array<vec4f>;
var<storage, read_write> log_sums: array<f32>;

fn own_quad(side: u32, row: u32, d: u32) -> vec4f { return q[query_at(row) + d]; }
fn other_quad(side: u32, row: u32, d: u32) -> vec4f { return key_quad(side, row, d); }

// The largest, or the sum, over the 16 threads that share these own rows.
fn across_keys(values: vec4f, thread: u32, largest: bool) -> vec4f {
    var all_keys = values;
    #if SHUFFLED
    @unroll for (var i = 0u; i < 4; i++) {
        let other = subgroupShuffleXor(all_keys, 1u << i);
        all_keys = select(all_keys + other, max(all_keys, other), largest);
    }
    #endif
    #if !SHUFFLED
    workgroupBarrier();
    staged[thread / 16u][0][thread % 16u] = values;
    workgroupBarrier();
    all_keys = staged[thread / 16u][0][0];
    @unroll for (var i = 0u; i < 15; i++) {
        let other = staged[thread / 16u][0][i + 1u];
        all_keys = select(all_keys + other, max(all_keys, other), largest);
    }
    #endif
    return all_keys;
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) invocation: u32) {
    let thread = invocation % 256u;
    choose_head(group.x);
    // Late queries have the most keys, so they start first.
    let own = Range((tiles(args.rows, TILE) - 1u - group.y) * TILE, args.rows);
    let span = own_spans(own, thread);
    let end = span_of(row_of(own, TILE - 1u)).y;

    var largest = vec4f(LOWEST);
    var total = vec4f();
    var sums: Outputs;
    for (var first = span_of(own.first).x; first < end; first += TILE) {
        let other = Range(first, end);
        var scores = dot_patch(0u, own, other, thread);
        var seen: array<vec4<bool>, 4>;
        @unroll for (var j = 0u; j < 4; j++) {
            seen[j] = meets(first + thread % 16u + 16u * j, span[0], span[1]);
            scores[j] = select(vec4f(LOWEST), scores[j] * args.scale, seen[j]);
        }
        let before = largest;
        let peaks = max(max(scores[0], scores[1]), max(scores[2], scores[3]));
        largest = max(largest, across_keys(peaks, thread, true));
        let shrink = exp(before - largest);
        total *= shrink;
        @unroll for (var j = 0u; j < 4; j++) {
            scores[j] = select(vec4f(), exp(scores[j] - largest), seen[j]);
            total += scores[j];
        }
        @unroll for (var c = 0u; c < OUTPUTS; c++) {
            @unroll for (var i = 0u; i < 4; i++) {
                sums[c][i] *= shrink[i];
            }
        }
        add_weighted_rows(&sums, scores, 1u, other, thread);
    }

    total = across_keys(total, thread, false);
    @unroll for (var i = 0u; i < 4; i++) {
        let row = own.first + own_offset(thread, i);
        if row < args.rows {
            @unroll for (var c = 0u; c < OUTPUTS; c++) {
                let d = thread % 16u + 16u * c;
                if d < HEAD { y[query_at(row) + d] = sums[c][i] / total[i]; }
            }
            if thread % 16u == 0u { log_sums[row * args.heads + head] = largest[i] + log(total[i]); }
        }
    }
}
