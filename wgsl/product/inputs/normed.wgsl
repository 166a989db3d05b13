// rms_norm.wgsl's y, of x in runs of a whole row.

var<storage, read> x: array<vec4f>;
var<storage, read> gain: array<vec4f>;

fn input_scale(start: u32, thread: u32) -> f32 {
    var squares = vec4f();
    for (var i = thread; i < args.depth; i += THREADS) { squares += x[start + i] * x[start + i]; }
    return inverseSqrt(lane_sum(sum4(squares), thread) / f32(4u * args.depth) + args.eps);
}

fn input_quad(start: u32, i: u32) -> vec4f { return x[start + i] * (gain[i] + args.offset); }
