// bfloat16: the upper half of an f32.

var<storage, read> weights: array<vec2u>;
alias Packed = vec2u;

fn fetch_weights(quad: u32) -> Packed { return weights[quad]; }

fn unpack_weights(packed: Packed) -> vec4f {
    let low = packed << vec2u(16u);
    let high = packed & vec2u(0xffff0000u);
    return bitcast<vec4f>(vec4u(low.x, high.x, low.y, high.y));
}
