// Operands of tiled.wgsl and direct.wgsl under which every tile of rows has a weight of its own:
//
//   y[pair] = x[pair / shared_by] W_expert^T, for each pair of a token and one of its experts
//
// experts/group.wgsl lays the pairs out in slots, a tile of them for one expert, and the kernels'
// rows are those slots. The weights hold `experts` experts from `first_expert`, each of
// `expert_rows` stored rows, of which the product takes 4 * columns from `first_row`.
// depth and columns are counted in quads.

#include "lib/math.wgsl"
#include "weights/{FORMAT}.wgsl"

struct Args {
    depth: u32, columns: u32, shared_by: u32,
    first_expert: u32, experts: u32, expert_rows: u32, first_row: u32,
}
var<storage, read> x: array<vec4f>;
var<storage, read> owners: array<vec2u>;
var<storage, read> pairs: array<u32>;
var<storage, read_write> y: array<vec4f>;

var<private> first_quad: u32;
var<private> last_slot: u32;

// False for a spare tile, or one whose expert lies in another part of the weights.
fn enter_tile(tile: u32) -> bool {
    let expert = owners[tile].x - args.first_expert;
    let used = owners[tile].y;
    first_quad = (expert * args.expert_rows + args.first_row) * args.depth;
    last_slot = 4u * TILE_ROW_QUADS * tile + used - 1u;
    return used > 0u && expert < args.experts;
}

fn x_row(slot: u32) -> u32 { return pairs[min(slot, last_slot)] / args.shared_by; }

fn weight_quad(k: u32, n: u32, i: u32) -> u32 { return first_quad + (4u * n + i) * args.depth + k; }

fn oriented(block: mat4x4f) -> mat4x4f { return transpose(block); }

fn store(slot: u32, n: u32, sum: vec4f) {
    if slot <= last_slot && n < args.columns { y[pairs[slot] * args.columns + n] = sum; }
}
