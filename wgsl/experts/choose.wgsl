// chosen[row] = the `choices` experts with the highest scores, best first; of equals, the first.
// A thread finds one expert's rank. Scores are compared as integers, so that even a row of NaN
// ranks every expert once and no choice is left unwritten.
//
//   scores [rows, width], of which `experts` columns are real     chosen [rows, choices]

struct Args { rows: u32, width: u32, experts: u32, choices: u32 }
var<storage, read> scores: array<u32>;
var<storage, read_write> chosen: array<u32>;

fn sort_key(bits: u32) -> u32 { return select(~bits, bits | 0x80000000u, bits < 0x80000000u); }

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x / args.experts;
    if row >= args.rows { return; }
    let expert = id.x % args.experts;
    let own = sort_key(scores[row * args.width + expert]);
    var rank = 0u;
    for (var i = 0u; i < args.experts; i++) {
        let other = sort_key(scores[row * args.width + i]);
        rank += u32(other > own || (other == own && i < expert));
    }
    if rank < args.choices { chosen[row * args.choices + rank] = expert; }
}
