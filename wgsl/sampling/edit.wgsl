// Logit bias and penalties, in place. A thread applies one edit, and no two have the same place.

#include "sampling/common.wgsl"

// The bias is added, the result is divided by `repeat` (multiplied if negative), and `loss` is
// subtracted. A `repeat` of 0 bans the token.
struct Edit { place: u32, bias: f32, repeat: f32, loss: f32 }

struct Args { count: u32 }
var<storage, read> edits: array<Edit>;
var<storage, read_write> logits: array<u32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= args.count { return; }
    let edit = edits[id.x];
    let bits = logits[edit.place];
    if not_finite(vec4u(bits)).x { return; }  // a ban must not hide a NaN
    if edit.repeat == 0.0 {
        logits[edit.place] = BANNED;
        return;
    }
    let biased = bitcast<f32>(bits) + edit.bias;
    // Division may round even by 1, and a bias alone should give the same bits everywhere.
    let scaled = select(biased * edit.repeat, biased / edit.repeat, biased > 0.0 && edit.repeat != 1.0);
    logits[edit.place] = bitcast<u32>(scaled - edit.loss);
}
