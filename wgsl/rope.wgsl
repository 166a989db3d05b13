// Rotary position embedding. In each head of `head` values, value i and value i + `pairs` turn by
// the angle of pair i at the position places[row].w; values past both halves are copied.
// `direction` is 1, or -1 for the gradient. A thread makes one Unit, in which sizes are counted.
//
//   x, y [rows, heads * head]     angles [positions, cosines then sines]

#if QUADS
alias Unit = vec4f;
#endif
#if !QUADS
alias Unit = f32;
#endif

struct Args { rows: u32, width: u32, head: u32, pairs: u32, direction: f32 }
var<storage, read> x: array<Unit>;
var<storage, read> places: array<vec4u>;
var<storage, read> angles: array<Unit>;
var<storage, read_write> y: array<Unit>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x / args.width;
    if row >= args.rows { return; }
    let i = id.x % args.head;
    var value = x[id.x];
    if i < 2u * args.pairs {
        let second = i >= args.pairs;
        let at = places[row].w * 2u * args.pairs + select(i, i - args.pairs, second);
        let partner = x[select(id.x + args.pairs, id.x - args.pairs, second)];
        let sine = angles[at + args.pairs] * select(-args.direction, args.direction, second);
        value = value * angles[at] + partner * sine;
    }
    y[id.x] = value;
}
