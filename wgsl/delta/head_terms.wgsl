// The Terms of each row and value head (see heads.wgsl).

#include "delta/heads.wgsl"
#include "lib/lanes.wgsl"

struct Args { count: u32 }
var<storage, read> qkv: array<vec4f>;
var<storage, read> dy: array<vec4f>;
var<storage, read> du: array<vec4f>;
var<storage, read> residuals: array<vec4f>;
var<storage, read> past_dq: array<vec4f>;
var<storage, read> past_dk: array<vec4f>;
var<storage, read> future_dk: array<vec4f>;
var<storage, read_write> terms: array<Terms>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let index = lane_row(group.x, thread);
    let row = min(index, args.count - 1u) / VALUE_HEADS;
    let head = index % VALUE_HEADS;
    var of_values = vec2f();
    for (var i = thread % LANES; i < VALUE; i += LANES) {
        let at = output_at(row, head) + i;
        of_values += vec2f(dot(residuals[at], dy[at]), dot(residuals[at], du[at]));
    }
    var of_keys = vec3f();
    for (var i = thread % LANES; i < KEY; i += LANES) {
        let at = key_sum_at(row, head) + i;
        let k = qkv[key_at(row, head) + i];
        let q = qkv[query_at(row, head) + i];
        of_keys += vec3f(dot(q, past_dq[at]), dot(k, past_dk[at]), dot(k, future_dk[at]));
    }
    let first = lane_sums(vec4f(of_values, of_keys.xy), thread);
    let sums = Terms(first.x, first.y, first.z, first.w, lane_sum(of_keys.z, thread));
    if index < args.count && thread % LANES == 0u { terms[index] = sums; }
}
