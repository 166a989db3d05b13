// Bans, in place, the tokens whose bit in the request's mask is clear.
// A thread does one quad of one request. width is counted in quads.
//
//   masks [requests, ceil(width / 8)]: bytes as numpy packs them, with the first token in the top bit

#include "sampling/common.wgsl"

struct Args { width: u32 }
var<storage, read> requests: array<Request>;
var<storage, read> masks: array<u32>;
var<storage, read_write> logits: array<vec4u>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= args.width { return; }
    let word = masks[id.y * ((args.width + 7u) / 8u) + id.x / 8u];
    let nibble = word >> (4u * ((id.x % 8u) ^ 1u));
    let allowed = (vec4u(nibble) & vec4u(8, 4, 2, 1)) != vec4u();
    let place = requests[id.y].row * args.width + id.x;
    let bits = logits[place];
    logits[place] = select(select(vec4u(BANNED), bits, not_finite(bits)), bits, allowed);
}
