// Folds a chunk of the vocabulary into two running softmaxes a row, and into the divergence
// y = KL(teacher || student) = E_teacher[t - s] - logsumexp(t) + logsumexp(s).
//
//   student, teacher [rows, width]: the logits s and t, with `count` real columns
//   running [rows]: each one's largest logit, then each one's sum of exp(logit - largest)
//   gaps [rows]: the sum of exp(t - largest t) * (t - s)
//   student_mean, teacher_mean [rows, hidden]: as `expected` in softmax_chunk.wgsl, both over the
//     rows of the student's table
//
// With GRADIENT, logits become exp(logit - largest). width and hidden are counted in quads.

#include "lib/math.wgsl"
#include "lib/lanes.wgsl"

struct Args { rows: u32, width: u32, hidden: u32, first: u32, count: u32 }
var<storage, read_write> student: array<vec4f>;
var<storage, read_write> teacher: array<vec4f>;
var<storage, read_write> running: array<vec4f>;
var<storage, read_write> gaps: array<f32>;
var<storage, read_write> y: array<f32>;
#if GRADIENT
var<storage, read_write> student_mean: array<vec4f>;
var<storage, read_write> teacher_mean: array<vec4f>;
#endif

fn real(logits: vec4f, i: u32) -> vec4f {
    return select(vec4f(LOWEST), logits, 4u * i + vec4u(0, 1, 2, 3) < vec4u(args.count));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = lane_row(group.x, thread);
    let lane = thread % LANES;
    // Rows past the end keep the barriers company, with empty loops.
    let live = row < args.rows;
    let width = select(0u, args.width, live);
    let start = row * args.width;

    // Lane 0 alone touches the state.
    var state = vec4f(LOWEST, LOWEST, 0.0, 0.0);
    var gap = 0.0;
    if live && lane == 0u && args.first > 0u {
        state = running[row];
        gap = gaps[row];
    }
    var peaks = state.xy;
    for (var i = lane; i < width; i += LANES) {
        let own = vec2f(max4(real(student[start + i], i)), max4(real(teacher[start + i], i)));
        peaks = max(peaks, own);
    }
    let largest = across_lanes(peaks.xyxy, thread, true).xy;

    var sums = vec4f();
    for (var i = lane; i < width; i += LANES) {
        let s = real(student[start + i], i);
        let t = real(teacher[start + i], i);
        let q = exp(s - largest.x);
        let p = exp(t - largest.y);
        sums += vec4f(sum4(q), sum4(p), dot(p, t - s), 0.0);
        #if GRADIENT
        student[start + i] = q;
        teacher[start + i] = p;
        #endif
    }
    sums = lane_sums(sums, thread);
    let own_shrink = select(vec2f(), exp(state.xy - largest), lane == 0u);
    let shrink = lane_sums(own_shrink.xyxy, thread).xy;
    if !live { return; }
    if lane == 0u {
        let totals = state.zw * shrink + sums.xy;
        gap = gap * shrink.y + sums.z;
        running[row] = vec4f(largest, totals);
        gaps[row] = gap;
        y[row] = (gap / totals.y - (largest.y - largest.x)) - log(totals.y / totals.x);
    }
    #if GRADIENT
    for (var i = row * args.hidden + lane; i < (row + 1u) * args.hidden; i += LANES) {
        student_mean[i] = select(vec4f(), student_mean[i] * shrink.x, args.first > 0u);
        teacher_mean[i] = select(vec4f(), teacher_mean[i] * shrink.y, args.first > 0u);
    }
    #endif
}
