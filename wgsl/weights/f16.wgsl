// IEEE half precision, without the shader-f16 feature.

var<storage, read> weights: array<vec2u>;
alias Packed = vec2u;

fn fetch_weights(quad: u32) -> Packed { return weights[quad]; }

fn unpack_weights(packed: Packed) -> vec4f {
    return vec4f(unpack2x16float(packed.x), unpack2x16float(packed.y));
}
