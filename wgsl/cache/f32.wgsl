// A cache format binds the buffer `$`, and reads and writes quad d of the head at `index`
// (row * kv_heads + head). `block_peak` is the largest magnitude in that quad's run of 8 quads.

#if WRITE_CACHE
var<storage, read_write> $: array<vec4f>;

fn store_$(index: u32, d: u32, value: vec4f, block_peak: f32) { $[index * HEAD + d] = value; }
#endif
#if !WRITE_CACHE
var<storage, read> $: array<vec4f>;

fn load_$(index: u32, d: u32) -> vec4f { return $[index * HEAD + d]; }
#endif
