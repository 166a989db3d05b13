// Classifier-free guidance, in place: row = negative + guidance * (row - negative).
// A thread does one quad of one request. width is counted in quads.

#include "sampling/common.wgsl"

struct Args { width: u32 }
var<storage, read> requests: array<Request>;
var<storage, read_write> logits: array<vec4u>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let request = requests[id.y];
    if id.x >= args.width || request.row == request.negative_row { return; }
    let place = request.row * args.width + id.x;
    let own = logits[place];
    let other = logits[request.negative_row * args.width + id.x];
    let negative = bitcast<vec4f>(other);
    let guided = bitcast<vec4u>(negative + request.guidance * (bitcast<vec4f>(own) - negative));
    logits[place] = select(select(guided, other, not_finite(other)), own, not_finite(own));
}
