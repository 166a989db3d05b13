// From each position's `Running` over the whole vocabulary to what a step leaves. A thread makes
// one quad of the mean embedding, and a row's first thread the rest too.
//
//   summary [rows]: (the likeliest token, or -1 if a logit was not finite; the entropy)
//   drawn [rows]     expected, mean_embedding [rows, hidden], counted in quads

#include "canvas/running.wgsl"

struct Args { rows: u32, hidden: u32, scale: f32 }
var<storage, read> running: array<Running>;
var<storage, read> expected: array<vec4f>;
var<storage, read_write> summary: array<vec2f>;
var<storage, read_write> drawn: array<u32>;
var<storage, read_write> mean_embedding: array<vec4f>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x / args.hidden;
    if row >= args.rows { return; }
    let state = running[row];
    mean_embedding[id.x] = expected[id.x] * (args.scale / state.total);
    if id.x % args.hidden == 0u {
        let entropy = max(log(state.total) + state.total_gaps / state.total, 0.0);
        summary[row] = vec2f(select(state.likeliest, -1.0, state.broken > 0.0), entropy);
        drawn[row] = u32(state.drawn);
    }
}
