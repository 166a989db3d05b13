// y[row] = the sum over the row's chosen experts of share * gains[expert] * outputs[row, choice],
// where the shares are the softmax of their scores. A thread makes one quad.
//
//   outputs [rows * choices, width]     scores [rows, score_width]     chosen [rows, choices]

struct Args { rows: u32, width: u32, score_width: u32, choices: u32 }
var<storage, read> outputs: array<vec4f>;
var<storage, read> scores: array<f32>;
var<storage, read> chosen: array<u32>;
var<storage, read> gains: array<f32>;
var<storage, read_write> y: array<vec4f>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x / args.width;
    if row >= args.rows { return; }
    let first = row * args.choices;
    let best = scores[row * args.score_width + chosen[first]];
    var sum = vec4f();
    var total = 0.0;
    for (var pair = first; pair < first + args.choices; pair++) {
        let expert = chosen[pair];
        let share = exp(scores[row * args.score_width + expert] - best);
        sum += share * gains[expert] * outputs[pair * args.width + id.x % args.width];
        total += share;
    }
    y[id.x] = sum / total;
}
