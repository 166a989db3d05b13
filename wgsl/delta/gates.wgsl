// The Gates of each row and value head (see heads.wgsl):
//
//   decay = exp(-exp(a_log) * softplus(a + dt_bias))       beta = sigmoid(b)

#include "delta/heads.wgsl"
#include "lib/lanes.wgsl"

struct Args { count: u32 }
var<storage, read> qkv: array<vec4f>;
var<storage, read> a: array<f32>;
var<storage, read> b: array<f32>;
var<storage, read> a_log: array<f32>;
var<storage, read> dt_bias: array<f32>;
var<storage, read_write> gates: array<Gates>;

// log(1 + e) for e in [0, 1], by the series of 2 atanh: a GPU's log is too coarse near 1.
fn log_one_plus(e: f32) -> f32 {
    let z = e / (2.0 + e);
    var sum = 0.0;
    for (var n = 15; n > 0; n -= 2) { sum = fma(sum, z * z, 1.0 / f32(n)); }
    return 2.0 * z * sum;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let index = lane_row(group.x, thread);
    let row = min(index, args.count - 1u) / VALUE_HEADS;
    let head = index % VALUE_HEADS;
    var sums = vec3f();
    for (var i = thread % LANES; i < KEY; i += LANES) {
        let q = qkv[query_at(row, head) + i];
        let k = qkv[key_at(row, head) + i];
        sums += vec3f(dot(q, q), dot(k, k), dot(q, k));
    }
    let q_squared = lane_sum(sums.x, thread) + 1e-6;
    let k_scale = inverseSqrt(lane_sum(sums.y, thread) + 1e-6);
    let q_scale = inverseSqrt(q_squared * f32(4u * KEY));
    let overlap = lane_sum(sums.z, thread) * q_scale * k_scale;
    if index >= args.count || thread % LANES != 0u { return; }

    let step = a[row * PADDED_HEADS + head] + dt_bias[head];
    let rate = -exp(a_log[head]);
    let decay = exp(rate * (max(step, 0.0) + log_one_plus(exp(-abs(step)))));
    let write = b[row * PADDED_HEADS + head];
    let s = sigmoid(vec4f(write, -write, step, 0.0));
    gates[index] = Gates(
        vec4f(decay, s.x, q_scale, k_scale), vec4f(overlap, rate * s.z, 1.0 / q_squared, s.y));
}
