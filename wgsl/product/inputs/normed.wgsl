// rms_norm.wgsl's y, of x in runs of a whole row. See stored.wgsl.

var<storage, read> x: array<vec4f>;
var<storage, read> gain: array<vec4f>;

fn input_quad(start: u32, i: u32) -> vec4f { return x[start + i] * (gain[i] + args.offset); }

fn input_squares(start: u32, i: u32) -> f32 { return dot(x[start + i], x[start + i]); }

fn input_scales(squares: vec4f, thread: u32) -> vec4f {
    return inverseSqrt(lane_sums(squares, thread) / f32(4u * args.depth) + args.eps);
}
