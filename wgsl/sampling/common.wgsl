// What the sampling kernels share. They read logits as bits, because WGSL leaves NaN indeterminate.

// One draw from one row of logits. ops/sampling.py mirrors this.
struct Request {
    row: u32,
    negative_row: u32,  // `row` again without guidance
    guidance: f32,
    count: u32,  // top-k
    top_p: f32,
    widest_gap: f32,  // min-p, as a distance below the largest logit
    temperature: f32,
    unused: u32,
}

// The bits of a logit that can never be drawn: the lowest finite number.
const BANNED = 0xFF7FFFFFu;
const EXPONENT = 0x7F800000u;
const SIGN = 0x80000000u;
const BROKEN = 0xFFFFFFFFu;

fn not_finite(bits: vec4u) -> vec4<bool> { return (bits & vec4u(EXPONENT)) == vec4u(EXPONENT); }

// A key is an integer that sorts as its logit does. Banned tokens and padding get 0. NaN and
// infinity get BROKEN, which rises to the top of every maximum.
fn keys_of(bits: vec4u, quad: u32, vocab: u32) -> vec4u {
    let plain = select(bits, vec4u(), bits == vec4u(SIGN));  // -0 ties with 0
    let ordered = select(~plain, plain | vec4u(SIGN), plain < vec4u(SIGN));
    let keys = select(select(ordered, vec4u(), bits == vec4u(BANNED)), vec4u(BROKEN), not_finite(bits));
    return select(vec4u(), keys, 4u * quad + vec4u(0, 1, 2, 3) < vec4u(vocab));
}

fn logit_of(key: u32) -> f32 { return bitcast<f32>(select(~key, key ^ SIGN, key >= SIGN)); }

fn largest_key(keys: vec4u) -> u32 { return max(max(keys.x, keys.y), max(keys.z, keys.w)); }

// exp((logit - top) / t), at t = 1 and at the request's temperature.
fn weights_below(top: u32, key: u32, temperature: f32) -> vec2f {
    if key == 0u || top == BROKEN { return vec2f(); }
    let temperatures = vec2f(1.0, temperature);
    let gap = vec2f(logit_of(top) - logit_of(key));
    let widest = 80.0 * temperatures;
    return select(vec2f(), exp(-min(gap, widest) / temperatures), gap < widest);
}
