// The product of operands.wgsl for GPUs. A workgroup computes one tile of y, stepping through the
// depth DEPTH_QUADS at a time: it stages a slice of x and of W' in workgroup memory, and each thread
// adds outer products to its register tile while the next slice is being fetched.
//
// Slices move in blocks of 4 x 4, which threads transpose so that a quad never runs along the depth:
// such quads would share register banks. Every thread moves the same share, with no branch, since
// uneven shares leave the others waiting at the barrier.
//
// GROUPED_BY is empty, or names other operands, under which each tile of rows has its own weight.

#if !GROUPED_BY
#include "product/operands.wgsl"
#endif
#if GROUPED_BY
#include "product/by_{GROUPED_BY}.wgsl"
#endif
#include "product/register_tile.wgsl"

const OWN_ROWS = 4u * ROW_QUADS;
const OWN_COLUMNS = 4u * COLUMN_QUADS;
const X_LOADS = TILE_ROW_QUADS * DEPTH_QUADS / THREADS;
// A thread takes this many stored rows of one block of the weight: 4, or 2.
const W_ROWS = 4u * TILE_COLUMN_QUADS * DEPTH_QUADS / THREADS;

// One depth quad of a slice: [depth within it][a thread's block][thread]. Only the last index varies
// in a read; as a sum of offsets, each read would get a bounds check.
//
// Neighbouring threads store to different depth quads, which must lie on different banks. Padding
// does that for nothing. Where there is no room for it, x_place and w_place permute the threads.
struct XDepth {
    quads: array<array<array<vec4f, THREADS_Y>, ROW_QUADS>, 4>,
    #if PADDED
    padding: array<vec4f, 8u / DEPTH_QUADS>,
    #endif
}
struct WDepth {
    quads: array<array<array<Staged, THREADS_X>, COLUMN_QUADS>, 4>,
    #if PADDED
    padding: array<vec4f, 8u / DEPTH_QUADS>,
    #endif
}
var<workgroup> x_slice: array<XDepth, DEPTH_QUADS>;
var<workgroup> w_slice: array<WDepth, DEPTH_QUADS>;
var<private> x_fetched: array<mat4x4f, X_LOADS>;
var<private> w_fetched: array<Packed, W_ROWS>;
#if GROUPED_BY
var<private> x_rows: array<vec4u, X_LOADS>;
#endif

#if SPLIT_QUADS
// Two threads fill each quad, and they may not write to one vector.
alias Staged = array<vec2f, 2>;
fn staged_quad(staged: Staged) -> vec4f { return vec4f(staged[0], staged[1]); }
#endif
#if !SPLIT_QUADS
alias Staged = vec4f;
fn staged_quad(staged: Staged) -> vec4f { return staged; }
#endif

// (depth quad, row quad) of a block of x. Neighbouring threads follow the stored rows.
fn x_block(index: u32) -> vec2u { return vec2u(index % DEPTH_QUADS, index / DEPTH_QUADS); }

// (depth quad, column quad, first stored row) of a thread's share of the weight.
fn w_share(thread: u32) -> vec3u {
    const PARTS = 4u / W_ROWS;
    const ALONG = select(TILE_COLUMN_QUADS, DEPTH_QUADS, TRANSPOSED);
    let place = vec3u(thread % ALONG, thread / ALONG / PARTS, thread / ALONG % PARTS * W_ROWS);
    return select(place.yxz, place, TRANSPOSED);
}

fn x_place(place: u32, k: u32) -> u32 { return select(place ^ k, place, PADDED); }
fn w_place(place: u32, k: u32) -> u32 { return select(place, x_place(place, k), TRANSPOSED); }

fn fetch_slice(first_k: u32, tile: vec2u, thread: u32) {
    @unroll for (var load = 0u; load < X_LOADS; load++) {
        let block = x_block(thread + load * THREADS);
        @unroll for (var c = 0u; c < 4; c++) {
            #if !GROUPED_BY
            let row = min(4u * (tile.y + block.y) + c, args.rows - 1u);
            #endif
            #if GROUPED_BY
            let row = x_rows[load][c];
            #endif
            x_fetched[load][c] = x[row * args.depth + min(first_k + block.x, args.depth - 1u)];
        }
    }
    let share = w_share(thread);
    let k = min(first_k + share.x, args.depth - 1u);
    let n = min(tile.x + share.y, args.columns - 1u);
    @unroll for (var c = 0u; c < W_ROWS; c++) {
        w_fetched[c] = fetch_weights(weight_quad(k, n, share.z + c));
    }
}

fn stage_slice(first_k: u32, thread: u32) {
    @unroll for (var load = 0u; load < X_LOADS; load++) {
        let block = x_block(thread + load * THREADS);
        let within = !RAGGED_DEPTH || first_k + block.x < args.depth;
        let values = transpose(x_fetched[load]);
        @unroll for (var c = 0u; c < 4; c++) {
            x_slice[block.x].quads[c][block.y / THREADS_Y][x_place(block.y % THREADS_Y, block.x)] =
                select(vec4f(), values[c], within);
        }
    }
    var stored: mat4x4f;
    @unroll for (var c = 0u; c < W_ROWS; c++) {
        stored[c] = unpack_weights(w_fetched[c]);
    }
    let values = oriented(stored);
    let share = w_share(thread);
    let place = w_place(share.y % THREADS_X, share.x);
    #if SPLIT_QUADS
    @unroll for (var c = 0u; c < 4; c++) {
        w_slice[share.x].quads[c][share.y / THREADS_X][place][share.z / 2u] = values[c].xy;
    }
    #endif
    #if !SPLIT_QUADS
    @unroll for (var c = 0u; c < W_ROWS; c++) {
        w_slice[share.x].quads[share.z + c][share.y / THREADS_X][place] = values[c];
    }
    #endif
}

// Down one column and up the next, so that each multiply-add shares an operand with the one before.
fn add_outer_product(down: array<vec4f, ROW_QUADS>, across: array<vec4f, COLUMN_QUADS>) {
    @unroll for (var n = 0u; n < OWN_COLUMNS; n++) {
        @unroll for (var turn = 0u; turn < OWN_ROWS; turn++) {
            const M = turn ^ (n % 2u * (OWN_ROWS - 1u));
            let sum = sums[M / 4u][n / 4u][M % 4u][n % 4u];
            sums[M / 4u][n / 4u][M % 4u][n % 4u] = fma(down[M / 4u][M % 4u], across[n / 4u][n % 4u], sum);
        }
    }
}

fn multiply_slice(place: vec2u) {
    @unroll for (var k = 0u; k < DEPTH_QUADS; k++) {
        @unroll for (var c = 0u; c < 4; c++) {
            var across: array<vec4f, COLUMN_QUADS>;
            @unroll for (var j = 0u; j < COLUMN_QUADS; j++) {
                across[j] = staged_quad(w_slice[k].quads[c][j][w_place(place.x, k)]);
            }
            var down: array<vec4f, ROW_QUADS>;
            @unroll for (var i = 0u; i < ROW_QUADS; i++) {
                down[i] = x_slice[k].quads[c][i][x_place(place.y, k)];
            }
            add_outer_product(down, across);
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) invocation: u32) {
    // The remainder tells the compiler the range, so it can drop its bounds checks.
    let thread = invocation % THREADS;
    let tile = group.xy * vec2u(TILE_COLUMN_QUADS, TILE_ROW_QUADS);
    // 32 neighbouring threads cover 8 x 4 places, which shares more loads than 16 x 2.
    let place = vec2u(thread % 8u + thread / (8u * THREADS_Y) * 8u, thread / 8u % THREADS_Y);
    let slices = tiles(args.depth, DEPTH_QUADS);
    #if !GROUPED_BY
    own_part = group.z;
    let span = DEPTH_QUADS * (slices * vec2u(group.z, group.z + 1u) / args.parts);
    #endif
    #if GROUPED_BY
    let span = vec2u(0u, DEPTH_QUADS * slices);
    if !enter_tile(group.y) { return; }
    @unroll for (var load = 0u; load < X_LOADS; load++) {
        let first = 4u * (tile.y + x_block(thread + load * THREADS).y);
        x_rows[load] = vec4u(x_row(first), x_row(first + 1u), x_row(first + 2u), x_row(first + 3u));
    }
    #endif
    fetch_slice(span.x, tile, thread);
    for (var first_k = span.x; first_k < span.y; first_k += DEPTH_QUADS) {
        workgroupBarrier();
        stage_slice(first_k, thread);
        workgroupBarrier();
        fetch_slice(first_k + DEPTH_QUADS, tile, thread);
        #if !GROUPED_BY
        multiply_slice(place);
        #endif
        #if GROUPED_BY
        // Most tiles are far from full, and the threads of their empty rows only help to stage.
        if 4u * (tile.y + place.y) <= last_slot { multiply_slice(place); }
        #endif
    }
    finish_tile(tile.y + place.y, tile.x + place.x);
}
