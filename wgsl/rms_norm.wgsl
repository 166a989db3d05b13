// y = x / rms * (gain + offset) + addend, with rms = sqrt(mean(x^2) + eps), over rows of `width` quads.
// BACKWARD: y = (g - x * mean(g x) / rms^2) / rms + addend, with g = dy * (gain + offset).

#include "lib/math.wgsl"
#include "lib/lanes.wgsl"

struct Args { rows: u32, width: u32, eps: f32, offset: f32 }
var<storage, read> x: array<vec4f>;
var<storage, read> gain: array<vec4f>;
#if BACKWARD
var<storage, read> dy: array<vec4f>;
#endif
#if ADDEND
var<storage, read> addend: array<vec4f>;
#endif
var<storage, read_write> y: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = lane_row(group.x, thread);
    let start = min(row, args.rows - 1u) * args.width;
    let count = f32(4u * args.width);
    var squares = vec4f();
    var products = vec4f();
    for (var i = thread % LANES; i < args.width; i += LANES) {
        let values = x[start + i];
        squares = fma(values, values, squares);
        #if BACKWARD
        products = fma(dy[start + i] * (gain[i] + args.offset), values, products);
        #endif
    }
    let scale = inverseSqrt(lane_sum(sum4(squares), thread) / count + args.eps);
    #if BACKWARD
    let along_x = lane_sum(sum4(products), thread) / count * scale * scale;
    #endif
    if row >= args.rows { return; }
    for (var i = thread % LANES; i < args.width; i += LANES) {
        #if !BACKWARD
        var value = x[start + i] * scale * (gain[i] + args.offset);
        #endif
        #if BACKWARD
        var value = (dy[start + i] * (gain[i] + args.offset) - x[start + i] * along_x) * scale;
        #endif
        #if ADDEND
        value += addend[start + i];
        #endif
        y[start + i] = value;
    }
}
