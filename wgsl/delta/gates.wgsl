// The Gates of every row and value head.

#include "delta/heads.wgsl"
#include "delta/gate_values.wgsl"
#include "lib/lanes.wgsl"

struct Args { count: u32 }
var<storage, read> qkv: array<vec4f>;
var<storage, read_write> gates: array<Gates>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let index = lane_row(group.x, thread);
    let row = min(index, args.count - 1u) / VALUE_HEADS;
    let head = index % VALUE_HEADS;
    var sums = vec4f();
    for (var i = thread % LANES; i < KEY; i += LANES) {
        sums += head_products(qkv[query_at(row, head) + i], qkv[key_at(row, head) + i]);
    }
    sums = lane_sums(sums, thread);
    if index < args.count && thread % LANES == 0u { gates[index] = gates_of(row, head, sums); }
}
