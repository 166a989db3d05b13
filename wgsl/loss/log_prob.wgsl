// log p(target) of each row, from the finished running softmax. A thread makes one row.

struct Args { rows: u32 }
var<storage, read> running: array<vec4f>;
var<storage, read_write> y: array<f32>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= args.rows { return; }
    let state = running[id.x];
    let log_prob = (state.z - state.x) - log(state.y);
    // log may err either way near 1, and a loss may rely on 1 - p >= 0. Unlike min, this keeps NaN.
    y[id.x] = select(log_prob, 0.0, log_prob > 0.0);
}
