// With p = exp(scale * q k^T - log_sum) and ds = scale * p * (dy v^T - dy . y):
//
//   dq = ds k                  a workgroup owns TILE queries of one head, or with KEYS
//   dk = ds^T q, dv = p^T dy   TILE keys, as one query head sees them (see tiles.wgsl).
//
// WGSL has no float atomics, so the two sides are two passes, and dk and dv come out for each
// query head: [rows, heads * HEAD], like q, dy and dq.

#include "attention/tiles.wgsl"

struct Args { rows: u32, heads: u32, kv_heads: u32, window: u32, scale: f32 }
var<storage, read> q: array<vec4f>;
var<storage, read> k: array<vec4f>;
var<storage, read> v: array<vec4f>;
var<storage, read> dy: array<vec4f>;
var<storage, read> terms: array<vec2f>;
// dq, or dk.
var<storage, read_write> d_own: array<vec4f>;
#if KEYS
var<storage, read_write> dv: array<vec4f>;
#endif

var<private> head: u32;
var<private> kv_head: u32;

fn quad_of(of_keys: bool, side: u32, row: u32, d: u32) -> vec4f {
    if of_keys {
        let at = (row * args.kv_heads + kv_head) * HEAD + d;
        if side == 0u { return k[at]; }
        return v[at];
    }
    let at = (row * args.heads + head) * HEAD + d;
    if side == 0u { return q[at]; }
    return dy[at];
}

fn own_quad(side: u32, row: u32, d: u32) -> vec4f { return quad_of(KEYS, side, row, d); }
fn other_quad(side: u32, row: u32, d: u32) -> vec4f { return quad_of(!KEYS, side, row, d); }

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) invocation: u32) {
    let thread = invocation % 256u;
    head = group.x;
    kv_head = head / (args.heads / args.kv_heads);
    // Early keys and late queries have the most work, so they start first.
    let tile = select(tiles(args.rows, TILE) - 1u - group.y, group.y, KEYS);
    let own = Range(tile * TILE, args.rows);
    const FIRST = 2u * u32(KEYS);
    let span = own_spans(own, thread);
    let end = span_of(row_of(own, TILE - 1u))[FIRST + 1u];

    var log_sum: vec4f;
    var centre: vec4f;
    #if !KEYS
    @unroll for (var i = 0u; i < 4; i++) {
        let term = terms[row_of(own, thread / 16u * 4u + i) * args.heads + head];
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
        let row = own.first + thread / 16u * 4u + i;
        @unroll for (var c = 0u; c < OUTPUTS; c++) {
            let d = thread % 16u + 16u * c;
            if row < args.rows && d < HEAD {
                let at = (row * args.heads + head) * HEAD + d;
                d_own[at] = own_sums[c][i];
                #if KEYS
                dv[at] = value_sums[c][i];
                #endif
            }
        }
    }
}
