// For each row of a head, the two numbers that rebuild its softmax and that softmax's gradient:
// terms = (log_sum, dy . y). Rows are `width` quads.

#include "lib/math.wgsl"
#include "lib/lanes.wgsl"

struct Args { rows: u32, width: u32 }
var<storage, read> y: array<vec4f>;
var<storage, read> dy: array<vec4f>;
var<storage, read> log_sums: array<f32>;
var<storage, read_write> terms: array<vec2f>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = lane_row(group.x, thread);
    let start = min(row, args.rows - 1u) * args.width;
    var sum = 0.0;
    for (var i = thread % LANES; i < args.width; i += LANES) {
        sum = add_dot(sum, y[start + i], dy[start + i]);
    }
    sum = lane_sum(sum, thread);
    if row < args.rows && thread % LANES == 0u { terms[row] = vec2f(log_sums[row], sum); }
}
