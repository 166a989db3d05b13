// The gradient of qkv, from the scans' results. A thread makes one quad.
//
//   dq = past_dq + (beta r . dy) k       dk = past_dk + future_dk + (beta r . dy) q       dv = beta du
//
// dq and dk are summed over the value heads of a key head, and taken back through the scaling.

#include "delta/heads.wgsl"

struct Args { rows: u32 }
var<storage, read> qkv: array<vec4f>;
var<storage, read> gates: array<Gates>;
var<storage, read> terms: array<Terms>;
var<storage, read> du: array<vec4f>;
var<storage, read> past_dq: array<vec4f>;
var<storage, read> past_dk: array<vec4f>;
var<storage, read> future_dk: array<vec4f>;
var<storage, read_write> d_qkv: array<vec4f>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x / CHANNELS;
    let channel = id.x % CHANNELS;
    if row >= args.rows { return; }
    if channel >= 2u * KEY_HEADS * KEY {
        let quad = channel - 2u * KEY_HEADS * KEY;
        let beta = gates[row * VALUE_HEADS + quad / VALUE].main.y;
        d_qkv[id.x] = beta * du[output_at(row, 0u) + quad];
        return;
    }

    let of_key = channel >= KEY_HEADS * KEY;
    let first_head = channel / KEY % KEY_HEADS * GROUP;
    let quad = channel % KEY;
    let g = gates[row * VALUE_HEADS + first_head];
    let q = qkv[query_at(row, first_head) + quad];
    let k = qkv[key_at(row, first_head) + quad];
    // The gradient of the scaled vector, and its dot product with the stored one.
    var gradient = vec4f();
    var along = 0.0;
    var direct = 0.0;
    for (var head = first_head; head < first_head + GROUP; head++) {
        let term = terms[row * VALUE_HEADS + head];
        let at = key_sum_at(row, head) + quad;
        direct += gates[row * VALUE_HEADS + head].main.y * term.r_dy;
        if of_key {
            gradient += past_dk[at] + future_dk[at];
            along += term.k_past_dk + term.k_future_dk;
        } else {
            gradient += past_dq[at];
            along += term.q_past_dq;
        }
    }
    let scale = select(g.main.z, g.main.w, of_key);
    let inverse_square = select(g.more.z, g.main.w * g.main.w, of_key);
    gradient += direct * select(k * g.main.w, q * g.main.z, of_key);
    let radial = (scale * along + direct * g.more.x) * inverse_square;
    d_qkv[id.x] = scale * gradient - radial * select(q, k, of_key);
}
