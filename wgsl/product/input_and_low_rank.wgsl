// Decoding is bound by the count of dispatches, so the one that makes a linear layer's INPUT also
// makes LoRA's low_rank = scale * input A^T. A workgroup takes one row and one row of A
// [rank, depth]; each works the input out again, and the first one stores it.

#include "lib/math.wgsl"
#include "lib/lanes.wgsl"
#include "product/inputs/{INPUT}.wgsl"

struct Args { depth: u32, rank: u32, scale: f32, eps: f32, offset: f32 }
var<storage, read> a: array<vec4f>;
var<storage, read_write> input: array<vec4f>;
var<storage, read_write> low_rank: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let start = group.y * args.depth;
    var squares = 0.0;
    for (var i = thread; i < args.depth; i += THREADS) { squares += input_squares(start, i); }
    let scale = input_scales(vec4f(squares), thread).x;
    var products = vec4f();
    for (var i = thread; i < args.depth; i += THREADS) {
        let values = input_quad(start, i) * scale;
        if group.x == 0u { input[start + i] = values; }
        products = fma(values, a[group.x * args.depth + i], products);
    }
    let sum = lane_sum(sum4(products), thread);
    if thread == 0u { low_rank[group.y * args.rank + group.x] = sum * args.scale; }
}
