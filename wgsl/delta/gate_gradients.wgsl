// The gradients of a and b. A workgroup takes one head of one segment, a run of rows a thread.
//
// A token's decay scales all that earlier tokens wrote and that it or later tokens read, so
//
//   d log(decay)[t] = sum over s >= t of (q . past_dq + k . past_dk - k . future_dk)[s].
//
// A token's effect on its own output is in none of these terms. Including it would give the same
// sum, but as a difference of large numbers that swamps the heads which forget quickly.

#include "delta/heads.wgsl"

var<storage, read> gates: array<Gates>;
var<storage, read> terms: array<Terms>;
var<storage, read> segments: array<vec4u>;
var<storage, read_write> da: array<f32>;
var<storage, read_write> db: array<f32>;

const THREADS = 64u;
var<workgroup> run_sums: array<f32, THREADS>;

fn decay_term(index: u32) -> f32 {
    let g = gates[index].main;
    let term = terms[index];
    return g.z * term.q_past_dq + g.w * (term.k_past_dk - term.k_future_dk);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    // The heads that pad a row repeat the last one, and are then given zeros.
    let head = min(group.x, VALUE_HEADS - 1u);
    let segment = segments[group.y];
    let run = tiles(segment.y - segment.x, THREADS);
    let first = min(segment.x + thread * run, segment.y);
    let end = min(first + run, segment.y);
    var sum = 0.0;
    for (var row = first; row < end; row++) { sum += decay_term(row * VALUE_HEADS + head); }
    run_sums[thread] = sum;
    workgroupBarrier();

    sum = 0.0;
    for (var later = THREADS - 1u; later > thread; later--) { sum += run_sums[later]; }
    for (var after = end; after > first; after--) {
        let row = after - 1u;
        let index = row * VALUE_HEADS + head;
        let g = gates[index];
        sum += decay_term(index);
        let real = group.x < VALUE_HEADS;
        // The first token has nothing to forget.
        da[row * PADDED_HEADS + group.x] = select(0.0, sum * g.more.y, real && row > segment.x);
        db[row * PADDED_HEADS + group.x] = select(0.0, terms[index].r_du * g.main.y * g.more.w, real);
    }
}
