// Folds a chunk of the vocabulary into each row's running softmax.
//
//   logits [rows, width]: `count` real columns, for token ids from `first`
//   running [rows]: (largest logit, sum of exp(logit - largest), the target's logit, unused)
//   expected [rows, hidden]: the sum of exp(logit - largest) * table row, over earlier chunks
//
// With GRADIENT, logits become exp(logit - largest) and `expected` moves to the new largest, ready
// for the product that adds this chunk's rows. width and hidden are counted in quads.

#include "lib/math.wgsl"
#include "lib/lanes.wgsl"

struct Args { rows: u32, width: u32, hidden: u32, first: u32, count: u32 }
var<storage, read> targets: array<u32>;
var<storage, read_write> logits: array<vec4f>;
var<storage, read_write> running: array<vec4f>;
#if GRADIENT
var<storage, read_write> expected: array<vec4f>;
#endif

fn real_logits(start: u32, i: u32) -> vec4f {
    return select(vec4f(LOWEST), logits[start + i], 4u * i + vec4u(0, 1, 2, 3) < vec4u(args.count));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = lane_row(group.x, thread);
    let lane = thread % LANES;
    // Rows past the end keep the barriers company, with empty loops.
    let live = row < args.rows;
    let width = select(0u, args.width, live);
    let start = row * args.width;

    var state = vec4f(LOWEST, 0.0, 0.0, 0.0);
    // Lane 0 alone touches `running`, and the lane that owns the target's logit reads it.
    var target_logit = 0.0;
    if live {
        if args.first > 0u && lane == 0u { state = running[row]; }
        let column = targets[row] - args.first;
        if column < args.count && column / 4u % LANES == lane {
            target_logit = logits[start + column / 4u][column % 4u];
        }
    }
    var peaks = vec4f(state.x);
    for (var i = lane; i < width; i += LANES) { peaks = max(peaks, real_logits(start, i)); }
    let largest = lane_max(max4(peaks), thread);

    var sums = vec4f();
    for (var i = lane; i < width; i += LANES) {
        let weights = exp(real_logits(start, i) - largest);
        sums += weights;
        #if GRADIENT
        logits[start + i] = weights;
        #endif
    }
    let own_shrink = select(0.0, exp(state.x - largest), lane == 0u);
    let shared_values = lane_sums(vec4f(sum4(sums), target_logit, own_shrink, 0.0), thread);
    if !live { return; }
    let shrink = shared_values.z;
    if lane == 0u {
        let total = state.y * shrink + shared_values.x;
        running[row] = vec4f(largest, total, state.z + shared_values.y, 0.0);
    }
    #if GRADIENT
    for (var i = row * args.hidden + lane; i < (row + 1u) * args.hidden; i += LANES) {
        expected[i] = select(vec4f(), expected[i] * shrink, args.first > 0u);
    }
    #endif
}
