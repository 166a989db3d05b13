// The gated delta rule. For each value head, with unit keys k, queries q of length 1 / sqrt(size)
// and a state S [key, value] that is zero at the start of a segment:
//
//   r = v - decay S^T k       S = decay S + beta k r^T       y = S^T q
//
// qkv [rows, queries | keys | values] holds q and k before scaling; KEY and VALUE count the quads
// of a head. Value head h uses key head h / GROUP.

#include "lib/math.wgsl"

const GROUP = VALUE_HEADS / KEY_HEADS;
const CHANNELS = 2u * KEY_HEADS * KEY + VALUE_HEADS * VALUE;
// Tensors with a value for each head pad their rows to whole quads.
const PADDED_HEADS = (VALUE_HEADS + 3u) / 4u * 4u;

// The scalars of one row and value head.
struct Gates {
    // decay, beta, and the factors that scale the stored query and key
    main: vec4f,
    // k . q; d log(decay) / d a; 1 / |stored query|^2; 1 - beta
    more: vec4f,
}

// Dot products that the gradient needs, with q and k as stored (see scans/ for the names).
struct Terms { r_dy: f32, r_du: f32, q_past_dq: f32, k_past_dk: f32, k_future_dk: f32 }

fn query_at(row: u32, head: u32) -> u32 { return row * CHANNELS + head / GROUP * KEY; }
fn key_at(row: u32, head: u32) -> u32 { return query_at(row, head) + KEY_HEADS * KEY; }
fn value_at(row: u32, head: u32) -> u32 {
    return row * CHANNELS + 2u * KEY_HEADS * KEY + head * VALUE;
}
// In tensors [rows, VALUE_HEADS * VALUE] and [rows, VALUE_HEADS * KEY].
fn output_at(row: u32, head: u32) -> u32 { return (row * VALUE_HEADS + head) * VALUE; }
fn key_sum_at(row: u32, head: u32) -> u32 { return (row * VALUE_HEADS + head) * KEY; }
// A cached state is 4 x 4 blocks, a column for each key: [slots, value heads, VALUE, KEY].
fn state_at(slot: u32, head: u32, value_quad: u32) -> u32 {
    return ((slot * VALUE_HEADS + head) * VALUE + value_quad) * KEY;
}
