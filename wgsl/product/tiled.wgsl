// The product of operands.wgsl for GPUs. A workgroup computes one tile of y, stepping through the
// depth DEPTH_QUADS at a time: it stages a slice of x and of W' in workgroup memory, depth-major,
// and each thread adds outer products to its register tile while the next slice is being fetched.
// With two STAGES a step needs one barrier instead of two.

#include "product/operands.wgsl"
#include "product/register_tile.wgsl"

// Slices move in blocks of 4 x 4, which a thread can transpose by itself.
const DEPTH = 4u * DEPTH_QUADS;
const X_BLOCKS = TILE_ROW_QUADS * DEPTH_QUADS;
const W_BLOCKS = TILE_COLUMN_QUADS * DEPTH_QUADS;
const X_LOADS = (X_BLOCKS + THREADS - 1u) / THREADS;
const W_LOADS = (W_BLOCKS + THREADS - 1u) / THREADS;

// [stage][depth][quad of a thread][thread]. As sums of offsets, each read would get a bounds check.
var<workgroup> x_slice: array<array<array<array<vec4f, THREADS_Y>, ROW_QUADS>, DEPTH>, STAGES>;
var<workgroup> w_slice: array<array<array<array<vec4f, THREADS_X>, COLUMN_QUADS>, DEPTH>, STAGES>;
var<private> x_fetched: array<mat4x4f, X_LOADS>;
var<private> w_fetched: array<array<Packed, 4>, W_LOADS>;

// A block is (depth quad, row or column quad). Neighbouring threads follow the stored rows.
fn x_block(thread: u32, load: u32) -> vec2u {
    let index = thread + load * THREADS;
    return vec2u(index % DEPTH_QUADS, index / DEPTH_QUADS);
}

// Counted from the other half of the workgroup, which x leaves idle when tiles are small.
fn w_index(thread: u32, load: u32) -> u32 { return (thread ^ (THREADS / 2u)) + load * THREADS; }

fn w_block(index: u32) -> vec2u {
    if TRANSPOSED { return vec2u(index % DEPTH_QUADS, index / DEPTH_QUADS); }
    return vec2u(index / TILE_COLUMN_QUADS, index % TILE_COLUMN_QUADS);
}

// Spreads the blocks that neighbouring threads store over the banks of workgroup memory.
fn swizzled(quad: u32, k: u32) -> u32 { return quad ^ (k * 8u / DEPTH_QUADS); }

fn fetch_slice(first_k: u32, tile: vec2u, thread: u32) {
    @unroll for (var load = 0u; load < X_LOADS; load++) {
        let block = x_block(thread, load);
        if block.y < TILE_ROW_QUADS {
            let k = min(first_k + block.x, args.depth - 1u);
            @unroll for (var c = 0u; c < 4; c++) {
                let row = min(4u * (tile.y + block.y) + c, args.rows - 1u);
                x_fetched[load][c] = x[row * args.depth + k];
            }
        }
    }
    @unroll for (var load = 0u; load < W_LOADS; load++) {
        if w_index(thread, load) < W_BLOCKS {
            let block = w_block(w_index(thread, load));
            let k = min(first_k + block.x, args.depth - 1u);
            let n = min(tile.x + block.y, args.columns - 1u);
            @unroll for (var c = 0u; c < 4; c++) {
                w_fetched[load][c] = fetch_weights(weight_quad(k, n, c));
            }
        }
    }
}

fn stage_slice(first_k: u32, stage: u32, thread: u32) {
    @unroll for (var load = 0u; load < X_LOADS; load++) {
        let block = x_block(thread, load);
        if block.y < TILE_ROW_QUADS {
            var values = transpose(x_fetched[load]);
            #if RAGGED_DEPTH
            if first_k + block.x >= args.depth { values = mat4x4f(); }
            #endif
            let place = swizzled(block.y % THREADS_Y, block.x);
            @unroll for (var c = 0u; c < 4; c++) {
                x_slice[stage][4u * block.x + c][block.y / THREADS_Y][place] = values[c];
            }
        }
    }
    @unroll for (var load = 0u; load < W_LOADS; load++) {
        if w_index(thread, load) < W_BLOCKS {
            let block = w_block(w_index(thread, load));
            var stored: mat4x4f;
            @unroll for (var c = 0u; c < 4; c++) {
                stored[c] = unpack_weights(w_fetched[load][c]);
            }
            let values = oriented(stored);
            let place = swizzled(block.y % THREADS_X, block.x);
            @unroll for (var c = 0u; c < 4; c++) {
                w_slice[stage][4u * block.x + c][block.y / THREADS_X][place] = values[c];
            }
        }
    }
}

fn multiply_slice(stage: u32, place: vec2u) {
    @unroll for (var k = 0u; k < DEPTH_QUADS; k++) {
        @unroll for (var c = 0u; c < 4; c++) {
            var w: array<vec4f, COLUMN_QUADS>;
            @unroll for (var j = 0u; j < COLUMN_QUADS; j++) {
                w[j] = w_slice[stage][4u * k + c][j][swizzled(place.x, k)];
            }
            @unroll for (var i = 0u; i < ROW_QUADS; i++) {
                let values = x_slice[stage][4u * k + c][i][swizzled(place.y, k)];
                @unroll for (var j = 0u; j < COLUMN_QUADS; j++) {
                    sums[i][j] = add_outer(sums[i][j], values, w[j]);
                }
            }
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) invocation: u32) {
    // The remainder tells the compiler the range, so it can drop its bounds checks.
    let thread = invocation % THREADS;
    let tile = group.xy * vec2u(TILE_COLUMN_QUADS, TILE_ROW_QUADS);
    // 32 neighbouring threads cover 8 x 4 places, which shares more loads than 16 x 2.
    let place = vec2u(
        thread % 8u + thread / (8u * THREADS_Y) * 8u,
        thread / 8u % THREADS_Y);
    let steps = tiles(args.depth, DEPTH_QUADS);
    fetch_slice(0u, tile, thread);
    for (var step = 0u; step < steps; step++) {
        let stage = step % STAGES;
        if STAGES == 1u { workgroupBarrier(); }
        stage_slice(step * DEPTH_QUADS, stage, thread);
        workgroupBarrier();
        fetch_slice((step + 1u) * DEPTH_QUADS, tile, thread);
        multiply_slice(stage, place);
    }
    finish_tile(tile.y + place.y, tile.x + place.x);
}
