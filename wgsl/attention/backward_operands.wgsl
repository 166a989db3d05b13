// With p = exp(scale * q k^T - log_sum) and ds = scale * p * (dy v^T - dy . y):
//
//   dq = ds k     dk = ds^T q     dv = p^T dy
//
// WGSL has no float atomics, so there are two passes. In one, threads own queries and make dq. In
// the other, KEYS, they own keys as one query head sees them, and dk and dv are shaped like q.

#include "attention/operands.wgsl"

var<storage, read> dy: array<vec4f>;
// (log_sum, dy . y) of each row and head.
var<storage, read> terms: array<vec2f>;
// dq, or dk.
var<storage, read_write> d_own: array<vec4f>;
#if KEYS
var<storage, read_write> dv: array<vec4f>;
#endif

// Where a span holds the other side's first row.
const FIRST = 2u * u32(KEYS);

fn quad_of(of_keys: bool, side: u32, row: u32, d: u32) -> vec4f {
    if of_keys { return key_quad(side, row, d); }
    if side == 0u { return q[query_at(row) + d]; }
    return dy[query_at(row) + d];
}

fn own_quad(side: u32, row: u32, d: u32) -> vec4f { return quad_of(KEYS, side, row, d); }
fn other_quad(side: u32, row: u32, d: u32) -> vec4f { return quad_of(!KEYS, side, row, d); }
