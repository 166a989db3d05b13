// y = softmax(scale * q k^T) v over each query's span, with a running maximum and sum.
// A workgroup owns TILE queries of one head (see tiles.wgsl).
//
//   q, y [rows, heads * HEAD]     k, v [keys, kv_heads * HEAD]     log_sums [rows, heads]

#include "attention/tiles.wgsl"

struct Args { rows: u32, heads: u32, kv_heads: u32, window: u32, scale: f32 }
var<storage, read> q: array<vec4f>;
var<storage, read> k: array<vec4f>;
var<storage, read> v: array<vec4f>;
var<storage, read_write> y: array<vec4f>;
var<storage, read_write> log_sums: array<f32>;

var<private> head: u32;
var<private> kv_head: u32;

fn own_quad(side: u32, row: u32, d: u32) -> vec4f { return q[(row * args.heads + head) * HEAD + d]; }

fn other_quad(side: u32, row: u32, d: u32) -> vec4f {
    let at = (row * args.kv_heads + kv_head) * HEAD + d;
    if side == 0u { return k[at]; }
    return v[at];
}

// Leaves the values of the 16 threads that share these own rows at the returned place.
fn exchange(values: vec4f, thread: u32) -> u32 {
    workgroupBarrier();
    staged[thread] = values;
    workgroupBarrier();
    return thread / 16u * 16u;
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) invocation: u32) {
    let thread = invocation % 256u;
    head = group.x;
    kv_head = head / (args.heads / args.kv_heads);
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
        let at = exchange(max(max(scores[0], scores[1]), max(scores[2], scores[3])), thread);
        @unroll for (var i = 0u; i < 16; i++) {
            largest = max(largest, staged[at + i]);
        }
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

    let at = exchange(total, thread);
    total = vec4f();
    @unroll for (var i = 0u; i < 16; i++) {
        total += staged[at + i];
    }
    @unroll for (var i = 0u; i < 4; i++) {
        let row = own.first + thread / 16u * 4u + i;
        if row < args.rows {
            @unroll for (var c = 0u; c < OUTPUTS; c++) {
                let d = thread % 16u + 16u * c;
                if d < HEAD { y[(row * args.heads + head) * HEAD + d] = sums[c][i] / total[i]; }
            }
            if thread % 16u == 0u { log_sums[row * args.heads + head] = largest[i] + log(total[i]); }
        }
    }
}
