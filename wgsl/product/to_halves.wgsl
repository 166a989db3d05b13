// Each row of x as f16, after dividing it by a power of two that puts its largest magnitude in
// [16, 32). So neither a residual of 1e5 nor a gradient of 1e-9 leaves the range of f16, and LoRA's
// term, which shares the row's scale, has room to be 2,000 times larger. width counts octets.

#include "lib/math.wgsl"
#include "lib/lanes.wgsl"

struct Args { rows: u32, width: u32 }
var<storage, read> x: array<mat2x4f>;
var<storage, read_write> halves: array<vec4u>;
var<storage, read_write> row_scales: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = lane_row(group.x, thread);
    let start = min(row, args.rows - 1u) * args.width;
    var peaks = vec4f(1e-30);
    for (var i = thread % LANES; i < args.width; i += LANES) {
        peaks = max(peaks, max(abs(x[start + i][0]), abs(x[start + i][1])));
    }
    let scale = bitcast<f32>(bitcast<u32>(lane_max(max4(peaks), thread)) & 0x7f800000u) / 16.0;
    if row >= args.rows { return; }
    if thread % LANES == 0u { row_scales[row] = scale; }
    for (var i = thread % LANES; i < args.width; i += LANES) {
        halves[start + i] = pack_halves(x[start + i] * (1.0 / scale));
    }
}
