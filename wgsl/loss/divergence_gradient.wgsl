// d KL(teacher || student) / d hidden = scale * (the student's mean table row - the teacher's).
// A thread makes one quad of d_hidden [rows, width].

struct Args { rows: u32, width: u32, scale: f32 }
var<storage, read> dy: array<f32>;
var<storage, read> running: array<vec4f>;
var<storage, read> student_mean: array<vec4f>;
var<storage, read> teacher_mean: array<vec4f>;
var<storage, read_write> d_hidden: array<vec4f>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x / args.width;
    if row >= args.rows { return; }
    let totals = running[row].zw;
    let difference = student_mean[id.x] / totals.x - teacher_mean[id.x] / totals.y;
    d_hidden[id.x] = args.scale * dy[row] * difference;
}
