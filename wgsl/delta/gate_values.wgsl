// The Gates of a row and value head (see heads.wgsl), from the head's q . q, k . k and q . k:
//
//   decay = exp(-exp(a_log) * softplus(a + dt_bias))       beta = sigmoid(b)

var<storage, read> a: array<f32>;
var<storage, read> b: array<f32>;
var<storage, read> a_log: array<f32>;
var<storage, read> dt_bias: array<f32>;

// log(1 + e) for e in [0, 1], by the series of 2 atanh: a GPU's log is too coarse near 1.
fn log_one_plus(e: f32) -> f32 {
    let z = e / (2.0 + e);
    var sum = 0.0;
    @unroll for (var i = 0u; i < 8; i++) {
        sum = fma(sum, z * z, 1.0 / f32(15u - 2u * i));
    }
    return 2.0 * z * sum;
}

fn head_products(q: vec4f, k: vec4f) -> vec4f { return vec4f(dot(q, q), dot(k, k), dot(q, k), 0.0); }

fn gates_of(row: u32, head: u32, products: vec4f) -> Gates {
    let q_squared = products.x + 1e-6;
    let q_scale = inverseSqrt(q_squared * f32(4u * KEY));
    let k_scale = inverseSqrt(products.y + 1e-6);
    let step = a[row * PADDED_HEADS + head] + dt_bias[head];
    let rate = -exp(a_log[head]);
    let decay = exp(rate * (max(step, 0.0) + log_one_plus(exp(-abs(step)))));
    let write = b[row * PADDED_HEADS + head];
    let s = sigmoid(vec4f(write, -write, step, 0.0));
    return Gates(
        vec4f(decay, s.x, q_scale, k_scale),
        vec4f(products.z * q_scale * k_scale, rate * s.z, 1.0 / q_squared, s.y));
}
