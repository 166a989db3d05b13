// The sum of squares of each 4,096 gradients, into squares[first + workgroup].

#include "lib/math.wgsl"
#include "lib/lanes.wgsl"

struct Args { quads: u32, first: u32 }
var<storage, read> gradients: array<vec4f>;
var<storage, read_write> squares: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    var sums = vec4f();
    for (var i = group.x * 1024u + thread; i < min((group.x + 1u) * 1024u, args.quads); i += THREADS) {
        sums = fma(gradients[i], gradients[i], sums);
    }
    let sum = lane_sum(sum4(sums), thread);
    if thread == 0u { squares[args.first + group.x] = sum; }
}
