// d log p(target) / d hidden = the target's table row - the softmax's mean table row.
// A thread makes one quad of d_hidden [rows, width].

struct Args { rows: u32, width: u32 }
var<storage, read> dy: array<f32>;
var<storage, read> running: array<vec4f>;
var<storage, read> expected: array<vec4f>;
var<storage, read> target_rows: array<vec4f>;
var<storage, read_write> d_hidden: array<vec4f>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x / args.width;
    if row >= args.rows { return; }
    d_hidden[id.x] = dy[row] * (target_rows[id.x] - expected[id.x] / running[row].y);
}
