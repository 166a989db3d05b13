// Block j of each row of y is block sources[j] of that row of x, or zeros where x has no such
// block; plus addend. Blocks are `block` quads, and rows `blocks` of them. A thread makes one quad.

struct Args { quads: u32, block: u32, x_blocks: u32, y_blocks: u32 }
var<storage, read> x: array<vec4f>;
var<storage, read> sources: array<u32>;
#if ADDEND
var<storage, read> addend: array<vec4f>;
#endif
var<storage, read_write> y: array<vec4f>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= args.quads { return; }
    let block = id.x / args.block;
    let source = sources[block % args.y_blocks];
    var value = vec4f();
    if source < args.x_blocks {
        value = x[(block / args.y_blocks * args.x_blocks + source) * args.block + id.x % args.block];
    }
    #if ADDEND
    value += addend[id.x];
    #endif
    y[id.x] = value;
}
