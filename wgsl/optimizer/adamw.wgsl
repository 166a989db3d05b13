// One AdamW update as torch.optim.AdamW makes it, which also zeroes the gradients. The host works
// out the terms that need double precision:
//
//   rate1 = 1 - beta1     step_size = lr / (1 - beta1^t)     keep = 1 - lr * weight_decay
//   rate2 = 1 - beta2     unbias = 1 / sqrt(1 - beta2^t)

#include "optimizer/verdict.wgsl"

struct Args { quads: u32, rate1: f32, rate2: f32, eps: f32, step_size: f32, unbias: f32, keep: f32 }
var<storage, read> verdict: Verdict;
var<storage, read_write> parameters: array<vec4f>;
var<storage, read_write> gradients: array<vec4f>;
var<storage, read_write> first_moments: array<vec4f>;
var<storage, read_write> second_moments: array<vec4f>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let i = id.x;
    if i >= args.quads { return; }
    let gradient = gradients[i] * verdict.clip;
    gradients[i] = vec4f();
    if verdict.halted != 0u { return; }
    let m = first_moments[i] + (gradient - first_moments[i]) * args.rate1;
    let v = second_moments[i] + (gradient * gradient - second_moments[i]) * args.rate2;
    first_moments[i] = m;
    second_moments[i] = v;
    // With eps 0, a parameter that never had a gradient would otherwise become 0 / 0.
    let spread = max(sqrt(v) * args.unbias + args.eps, vec4f(1e-37));
    parameters[i] = parameters[i] * args.keep - args.step_size * (m / spread);
}
