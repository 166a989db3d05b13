// y[0] = scale * x . factors over `count` values, in one workgroup.
// BACKWARD: y = scale * dy[0] * factors, with a thread for each value.

#include "lib/lanes.wgsl"

struct Args { count: u32, scale: f32 }
// x, or BACKWARD dy.
var<storage, read> x: array<f32>;
var<storage, read> factors: array<f32>;
var<storage, read_write> y: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    #if BACKWARD
    if id.x < args.count { y[id.x] = args.scale * x[0] * factors[id.x]; }
    #endif
    #if !BACKWARD
    var sum = 0.0;
    for (var i = id.x; i < args.count; i += THREADS) { sum = fma(x[i], factors[i], sum); }
    sum = lane_sum(sum, id.x);
    if id.x == 0u { y[0] = args.scale * sum; }
    #endif
}
