// y = operation(x, z) over `count` values, with a thread for each. A step of 0 repeats one value.
// BACKWARD: y = dy * the slope with respect to x (`operand` 0) or z (1).
//
// The operation is an argument, so that a loss of any length compiles two pipelines. Its numbers
// are constants from ops/elementwise.py. Drivers differ on what min, exp and log make of NaN or of
// a value outside their domain, so those cases are spelt out: a broken loss must stay broken.

struct Args { count: u32, operation: u32, operand: u32, x_step: u32, z_step: u32, nan: f32 }
var<storage, read> xs: array<f32>;
var<storage, read> zs: array<f32>;
#if BACKWARD
var<storage, read> dy: array<f32>;
#endif
var<storage, read_write> y: array<f32>;

fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }

fn logarithm(x: f32) -> f32 { return select(log(x), args.nan, x < 0.0); }

// log(1 + u). Near 1, WGSL bounds only the absolute error of log, so this is 2 atanh(u / (2 + u)).
fn log1p(u: f32) -> f32 {
    if abs(u) > 0.25 { return logarithm(1.0 + u); }
    let s = u / (2.0 + u);
    let q = s * s;
    return 2.0 * s * (1.0 + q * (1.0 / 3.0 + q * (1.0 / 5.0 + q / 7.0)));
}

// exp(x) - 1, by Taylor's series where the subtraction would cancel.
fn expm1(x: f32) -> f32 {
    if abs(x) > 0.25 { return exp(x) - 1.0; }
    let tail = 1.0 + x / 4.0 * (1.0 + x / 5.0 * (1.0 + x / 6.0));
    return x * (1.0 + x / 2.0 * (1.0 + x / 3.0 * tail));
}

fn logistic(x: f32) -> f32 {
    let small = exp(-abs(x));
    return select(small, 1.0, x >= 0.0) / (1.0 + small);
}

// WGSL's pow is undefined for a base of 0 or less.
fn power(x: f32, z: f32) -> f32 {
    if z == 0.0 { return 1.0; }
    if x == 0.0 { return select(args.nan, 0.0, z > 0.0); }
    let size = pow(abs(x), z);
    if x > 0.0 || z % 2.0 == 0.0 { return size; }
    return select(args.nan, -size, z == round(z));
}

// (the value, its slope in x, its slope in z)
fn evaluate(x: f32, z: f32) -> vec3f {
    let operation = args.operation;
    if is_nan(x) || is_nan(z) { return vec3f(args.nan); }
    if operation == ADD { return vec3f(x + z, 1.0, 1.0); }
    if operation == SUBTRACT { return vec3f(x - z, 1.0, -1.0); }
    if operation == MULTIPLY { return vec3f(x * z, z, x); }
    if operation == DIVIDE { return vec3f(x / z, 1.0 / z, -x / z / z); }
    if operation == POWER {
        let value = power(x, z);
        let in_x = select(z * power(x, z - 1.0), 0.0, z == 0.0);
        return vec3f(value, in_x, select(value * logarithm(x), 0.0, x == 0.0));
    }
    if operation == MAXIMUM { return select(vec3f(z, 0.0, 1.0), vec3f(x, 1.0, 0.0), x >= z); }
    if operation == MINIMUM { return select(vec3f(z, 0.0, 1.0), vec3f(x, 1.0, 0.0), x <= z); }
    if operation == ABOVE { return vec3f(f32(x > z), 0.0, 0.0); }
    if operation == ABS { return vec3f(abs(x), sign(x), 0.0); }
    if operation == EXP { return vec3f(exp(x), exp(x), 0.0); }
    if operation == LOG { return vec3f(logarithm(x), 1.0 / x, 0.0); }
    if operation == SIGMOID { return vec3f(logistic(x), logistic(x) * logistic(-x), 0.0); }
    if operation == LOG_SIGMOID {
        return vec3f(min(x, 0.0) - log1p(exp(-abs(x))), logistic(-x), 0.0);
    }
    // LOG1M_EXP
    let rest = -expm1(x);
    return vec3f(select(log1p(-exp(x)), logarithm(rest), x > -0.7), -exp(x) / rest, 0.0);
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= args.count { return; }
    let result = evaluate(xs[id.x * args.x_step], zs[id.x * args.z_step]);
    #if BACKWARD
    // What has no effect on the loss has no gradient, even where its slope is infinite.
    y[id.x] = select(dy[id.x] * result[1u + args.operand], 0.0, dy[id.x] == 0.0);
    #endif
    #if !BACKWARD
    y[id.x] = result.x;
    #endif
}
