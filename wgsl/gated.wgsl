// y = activation(gate) * up, or BACKWARD the gradients of both inputs. A thread makes one quad.

#include "lib/math.wgsl"
#include "activations/{ACTIVATION}.wgsl"

struct Args { quads: u32 }
var<storage, read> gate: array<vec4f>;
var<storage, read> up: array<vec4f>;
#if !BACKWARD
var<storage, read_write> y: array<vec4f>;
#endif
#if BACKWARD
var<storage, read> dy: array<vec4f>;
var<storage, read_write> d_gate: array<vec4f>;
var<storage, read_write> d_up: array<vec4f>;
#endif

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let i = id.x;
    if i >= args.quads { return; }
    #if !BACKWARD
    y[i] = activation(gate[i]) * up[i];
    #endif
    #if BACKWARD
    let gates = gate[i];
    let incoming = dy[i];
    let ups = up[i];
    d_gate[i] = incoming * ups * slope(gates);
    d_up[i] = incoming * activation(gates);
    #endif
}
