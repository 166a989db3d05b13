// y = scale (x W' + low_rank lift + addend), the operands of every product kernel.
//
//   x [rows, depth]     W' [depth, columns]     y, addend [rows, columns]
//   low_rank [rows, rank]     lift [rank, columns]
//
// The weight is stored [outputs, inputs]. The forward product takes it TRANSPOSED as W'; the
// input-gradient product takes it as stored. depth, columns and rank are multiples of 4, and the
// arguments count them in quads. An addend_step of 0 makes the addend one row, as a bias is.
//
// The tiled kernel can cut the sum into `parts`, to occupy more of a GPU. Each row of y then holds
// that many results side by side, which are still to be added.

#include "lib/math.wgsl"
#include "product/inputs/{INPUT}.wgsl"
#include "weights/{FORMAT}.wgsl"

struct Args {
    rows: u32, depth: u32, columns: u32, rank: u32, addend_step: u32, scale: f32, parts: u32,
    // low_rank and y may be some columns of wider tensors, and lift some rows of a taller one.
    low_rank_first: u32, low_rank_step: u32, y_first: u32, y_step: u32, lift_first: u32,
    eps: f32, offset: f32,
}
#if LOW_RANK
var<storage, read> low_rank: array<vec4f>;
var<storage, read> lift: array<vec4f>;
#endif
#if ADDEND
var<storage, read> addend: array<vec4f>;
#endif
var<storage, read_write> y: array<vec4f>;

var<private> own_part: u32;

// The quad of stored row i of the 4 x 4 block of W' at depth quad k and column quad n.
fn weight_quad(k: u32, n: u32, i: u32) -> u32 {
    if TRANSPOSED { return (4u * n + i) * args.depth + k; }
    return (4u * k + i) * args.columns + n;
}

// From four stored rows to four rows of W'.
fn oriented(block: mat4x4f) -> mat4x4f {
    if TRANSPOSED { return transpose(block); }
    return block;
}

#if LOW_RANK
fn low_rank_quad(row: u32, r: u32) -> vec4f {
    return low_rank[min(row, args.rows - 1u) * args.low_rank_step + args.low_rank_first + r];
}

fn lift_block(r: u32, n: u32) -> mat4x4f {
    let at = 4u * (args.lift_first + r) * args.columns + n;
    let step = args.columns;
    return mat4x4f(lift[at], lift[at + step], lift[at + 2u * step], lift[at + 3u * step]);
}
#endif

#if ADDEND
// Apart from `store`, so that a kernel can ask for all of its quads before it waits for one.
fn addend_quad(row: u32, n: u32) -> vec4f {
    return addend[min(row, args.rows - 1u) * args.addend_step + min(n, args.columns - 1u)];
}
#endif

fn store(row: u32, n: u32, sum: vec4f) {
    if row < args.rows && n < args.columns {
        y[(row * args.parts + own_part) * args.y_step + args.y_first + n] = sum * args.scale;
    }
}
