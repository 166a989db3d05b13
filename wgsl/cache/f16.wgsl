// Half precision. Values beyond its range are held at its ends.

#if WRITE_CACHE
var<storage, read_write> $: array<vec2u>;

fn store_$(index: u32, d: u32, value: vec4f, block_peak: f32) {
    let held = clamp(value, vec4f(-65504.0), vec4f(65504.0));
    $[index * HEAD + d] = vec2u(pack2x16float(held.xy), pack2x16float(held.zw));
}
#endif
#if !WRITE_CACHE
var<storage, read> $: array<vec2u>;

fn load_$(index: u32, d: u32) -> vec4f {
    let packed = $[index * HEAD + d];
    return vec4f(unpack2x16float(packed.x), unpack2x16float(packed.y));
}
#endif
