// Moves the average of the parameters towards them, unless the update was halted.

#include "optimizer/verdict.wgsl"

struct Args { quads: u32, rate: f32 }
var<storage, read> verdict: Verdict;
var<storage, read> parameters: array<vec4f>;
var<storage, read_write> average: array<vec4f>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= args.quads || verdict.halted != 0u { return; }
    average[id.x] += (parameters[id.x] - average[id.x]) * args.rate;
}
