// Signed bytes, in blocks of 32 that reach 127 at their largest magnitude. A head is its bytes,
// then that magnitude of each block as f32.

const $_WORDS = HEAD + (HEAD + 7u) / 8u;

#if WRITE_CACHE
var<storage, read_write> $: array<u32>;

fn store_$(index: u32, d: u32, value: vec4f, block_peak: f32) {
    $[index * $_WORDS + d] = pack4x8snorm(value / max(block_peak, 1e-30));
    if d % 8u == 0u { $[index * $_WORDS + HEAD + d / 8u] = bitcast<u32>(block_peak); }
}
#endif
#if !WRITE_CACHE
var<storage, read> $: array<u32>;

fn load_$(index: u32, d: u32) -> vec4f {
    let block_peak = bitcast<f32>($[index * $_WORDS + HEAD + d / 8u]);
    return unpack4x8snorm($[index * $_WORDS + d]) * block_peak;
}
#endif
