// WGSL has no dependable infinity. This stands for minus infinity, and survives a subtraction.
const LOWEST = -1e38;

fn tiles(count: u32, tile: u32) -> u32 { return (count + tile - 1u) / tile; }

fn sum4(v: vec4f) -> f32 { return (v.x + v.y) + (v.z + v.w); }

fn max4(v: vec4f) -> f32 { return max(max(v.x, v.y), max(v.z, v.w)); }

// sum + a . b as one chain of fused multiply-adds.
fn add_dot(sum: f32, a: vec4f, b: vec4f) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

// sum + m * v, likewise.
fn add_product(sum: vec4f, m: mat4x4f, v: vec4f) -> vec4f {
    let first = fma(m[1], vec4f(v.y), fma(m[0], vec4f(v.x), sum));
    return fma(m[3], vec4f(v.w), fma(m[2], vec4f(v.z), first));
}

// Column i of the result is sum[i] + a[i] * b.
fn add_outer(sum: mat4x4f, a: vec4f, b: vec4f) -> mat4x4f {
    return mat4x4f(
        fma(vec4f(a.x), b, sum[0]), fma(vec4f(a.y), b, sum[1]),
        fma(vec4f(a.z), b, sum[2]), fma(vec4f(a.w), b, sum[3]));
}

// The clamp keeps exp finite; beyond it the result is 0 to 35 places.
fn sigmoid(x: vec4f) -> vec4f { return 1.0 / (1.0 + exp(min(-x, vec4f(80.0)))); }

// The derivative of silu(x) = x * sigmoid(x).
fn silu_slope(x: vec4f) -> vec4f {
    let s = sigmoid(x);
    return s * (1.0 + x * (1.0 - s));
}

// Eight values as f16.
fn pack_halves(m: mat2x4f) -> vec4u {
    return vec4u(
        pack2x16float(m[0].xy), pack2x16float(m[0].zw), pack2x16float(m[1].xy), pack2x16float(m[1].zw));
}
