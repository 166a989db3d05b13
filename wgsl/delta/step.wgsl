// Decoding: the gates and one step of the delta rule (see heads.wgsl) on a cached state. LANES
// threads split the key of one quad of a value head. places[row] = (_, slot, _, position).

#include "delta/heads.wgsl"
#include "delta/gate_values.wgsl"
#include "lib/lanes.wgsl"

var<storage, read> qkv: array<vec4f>;
var<storage, read> places: array<vec4u>;
var<storage, read_write> states: array<mat4x4f>;
var<storage, read_write> y: array<vec4f>;

const SPAN = (KEY + LANES - 1u) / LANES;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let own = lane_row(group.x, thread);
    let lane = thread % LANES;
    let head = group.y;
    let row = group.z;
    let at = state_at(places[row].y, head, min(own, VALUE - 1u));

    var state: array<mat4x4f, SPAN>;
    var k: array<vec4f, SPAN>;
    var products = vec4f();
    var by_key = vec4f();
    var by_query = vec4f();
    @unroll for (var s = 0u; s < SPAN; s++) {
        if lane + s * LANES < KEY {
            let q = qkv[query_at(row, head) + lane + s * LANES];
            k[s] = qkv[key_at(row, head) + lane + s * LANES];
            if places[row].w > 0u { state[s] = states[at + lane + s * LANES]; }
            products += head_products(q, k[s]);
            by_key = add_product(by_key, state[s], k[s]);
            by_query = add_product(by_query, state[s], q);
        }
    }
    let g = gates_of(row, head, lane_sums(products, thread));
    by_key = lane_sums(by_key, thread) * g.main.x;
    by_query = lane_sums(by_query, thread) * g.main.x;
    if own >= VALUE { return; }

    let written = g.main.y * (qkv[value_at(row, head) + own] - g.main.w * by_key);
    if lane == 0u { y[output_at(row, head) + own] = g.main.z * by_query + g.more.x * written; }
    @unroll for (var s = 0u; s < SPAN; s++) {
        if lane + s * LANES < KEY {
            states[at + lane + s * LANES] = add_outer(state[s] * g.main.x, k[s], g.main.w * written);
        }
    }
}
