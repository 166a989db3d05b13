// The product of operands.wgsl on matrix units: f16 operands, f32 sums. x arrives from
// to_halves.wgsl. A workgroup computes a tile of y, and each of its subgroups of 32 a block of
// FRAGMENTS_Y x FRAGMENTS_X fragments of 16 x 16. Slices of 32 in depth pass through two stages of
// workgroup memory, in octets of eight values; LoRA's term is just more slices.

enable f16;
enable chromium_experimental_subgroup_matrix;
// A subgroup's offsets are uniform within it, which the compiler cannot prove.
diagnostic(off, chromium.subgroup_matrix_uniformity);

#include "product/operands.wgsl"

var<storage, read> row_scales: array<f32>;

alias Left = subgroup_matrix_left<f16, 16, 16>;
alias Right = subgroup_matrix_right<f16, 16, 16>;
alias Result = subgroup_matrix_result<f32, 16, 16>;
alias Sums = array<array<Result, FRAGMENTS_X>, FRAGMENTS_Y>;

const THREADS = 32u * SUBGROUPS_X * SUBGROUPS_Y;
const TILE_ROWS = 16u * FRAGMENTS_Y * SUBGROUPS_Y;
const TILE_COLUMNS = 16u * FRAGMENTS_X * SUBGROUPS_X;
const X_LOADS = 4u * TILE_ROWS / THREADS;
const W_LOADS = 4u * TILE_COLUMNS / THREADS;
// Staged rows have one octet of padding, which spreads a fragment's rows over the banks. A row
// runs along the depth, or for W' as stored along the columns.
const DEPTH_STEP = 5u;
const COLUMNS_STEP = TILE_COLUMNS / 8u + 1u;
const W_START = TILE_ROWS * DEPTH_STEP;
const STAGE = W_START + TILE_COLUMNS * DEPTH_STEP;
// At the end, the same memory holds one row of fragments for each subgroup, as f32.
const RESULT_STEP = 4u * FRAGMENTS_X + 1u;

var<workgroup> staged: array<vec4u, max(2u * STAGE, THREADS / 2u * RESULT_STEP)>;
var<private> x_fetched: array<vec4u, X_LOADS>;
var<private> w_fetched: array<array<Packed, 2>, W_LOADS>;

// (octet along the staged row, staged row) of a thread's load.
fn along_depth(index: u32) -> vec2u { return vec2u(index % 4u, index / 4u); }
fn along_columns(index: u32) -> vec2u {
    return vec2u(index % (TILE_COLUMNS / 8u), index / (TILE_COLUMNS / 8u));
}

// `tile` is the first column and the first row.
fn fetch_slice(step: u32, tile: vec2u, thread: u32) {
    let octets = args.depth / 2u;
    @unroll for (var load = 0u; load < X_LOADS; load++) {
        let at = along_depth(thread + load * THREADS);
        let row = min(tile.y + at.y, args.rows - 1u);
        x_fetched[load] = halves[row * octets + min(4u * step + at.x, octets - 1u)];
    }
    @unroll for (var load = 0u; load < W_LOADS; load++) {
        var octet = 0u;
        if TRANSPOSED {
            let at = along_depth(thread + load * THREADS);
            let row = min(tile.x + at.y, 4u * args.columns - 1u);
            octet = row * octets + min(4u * step + at.x, octets - 1u);
        } else {
            let at = along_columns(thread + load * THREADS);
            let row = min(32u * step + at.y, 4u * args.depth - 1u);
            octet = row * (args.columns / 2u) + min(tile.x / 8u + at.x, args.columns / 2u - 1u);
        }
        w_fetched[load] = array(fetch_weights(2u * octet), fetch_weights((2u * octet) | 1u));
    }
}

fn stage_slice(step: u32, thread: u32) {
    let stage = step % 2u * STAGE;
    @unroll for (var load = 0u; load < X_LOADS; load++) {
        let at = along_depth(thread + load * THREADS);
        let within = 4u * step + at.x < args.depth / 2u;
        staged[stage + at.y * DEPTH_STEP + at.x] = select(vec4u(), x_fetched[load], within);
    }
    @unroll for (var load = 0u; load < W_LOADS; load++) {
        let index = thread + load * THREADS;
        let at = select(along_columns(index), along_depth(index), TRANSPOSED);
        staged[stage + W_START + at.y * select(COLUMNS_STEP, DEPTH_STEP, TRANSPOSED) + at.x] =
            pack_halves(mat2x4f(unpack_weights(w_fetched[load][0]), unpack_weights(w_fetched[load][1])));
    }
}

#if LOW_RANK
fn stage_low_rank(first_r: u32, stage: u32, tile: vec2u, thread: u32) {
    @unroll for (var load = 0u; load < X_LOADS; load++) {
        let at = along_depth(thread + load * THREADS);
        let row = min(tile.y + at.y, args.rows - 1u);
        var values = mat2x4f();
        @unroll for (var i = 0u; i < 2; i++) {
            let r = first_r + 2u * at.x + i;
            if r < args.rank { values[i] = low_rank_quad(row, r) / row_scales[row]; }
        }
        staged[stage + at.y * DEPTH_STEP + at.x] = pack_halves(values);
    }
    @unroll for (var load = 0u; load < W_LOADS; load++) {
        let at = along_columns(thread + load * THREADS);
        let row = 4u * args.lift_first + min(4u * first_r + at.y, 4u * args.rank - 1u);
        let quad = row * args.columns + min(tile.x / 4u + 2u * at.x, args.columns - 2u);
        staged[stage + W_START + at.y * COLUMNS_STEP + at.x] =
            pack_halves(mat2x4f(lift[quad], lift[quad + 1u]));
    }
}
#endif

// `block` is the subgroup's first column and first row within the tile.
fn multiply_slice(sums: ptr<function, Sums>, stage: u32, block: vec2u, transposed: bool) {
    @unroll for (var k = 0u; k < 2; k++) {
        var left: array<Left, FRAGMENTS_Y>;
        @unroll for (var i = 0u; i < FRAGMENTS_Y; i++) {
            let at = stage + (block.y + 16u * i) * DEPTH_STEP + 2u * k;
            left[i] = subgroupMatrixLoad<Left, row_major>(&staged, at, DEPTH_STEP);
        }
        @unroll for (var j = 0u; j < FRAGMENTS_X; j++) {
            var right: Right;
            if transposed {
                let at = stage + W_START + (block.x + 16u * j) * DEPTH_STEP + 2u * k;
                right = subgroupMatrixLoad<Right, col_major>(&staged, at, DEPTH_STEP);
            } else {
                let at = stage + W_START + 16u * k * COLUMNS_STEP + block.x / 8u + 2u * j;
                right = subgroupMatrixLoad<Right, row_major>(&staged, at, COLUMNS_STEP);
            }
            @unroll for (var i = 0u; i < FRAGMENTS_Y; i++) {
                (*sums)[i][j] = subgroupMatrixMultiplyAccumulate(left[i], right, (*sums)[i][j]);
            }
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) invocation: u32) {
    let thread = invocation % THREADS;
    let subgroup = thread / 32u;
    let tile = group.xy * vec2u(TILE_COLUMNS, TILE_ROWS);
    let block = vec2u(subgroup % SUBGROUPS_X * FRAGMENTS_X, subgroup / SUBGROUPS_X * FRAGMENTS_Y) * 16u;
    var sums: Sums;
    let steps = tiles(args.depth, 8u);
    fetch_slice(0u, tile, thread);
    for (var step = 0u; step < steps; step++) {
        stage_slice(step, thread);
        workgroupBarrier();
        fetch_slice(step + 1u, tile, thread);
        multiply_slice(&sums, step % 2u * STAGE, block, TRANSPOSED);
    }
    #if LOW_RANK
    for (var step = 0u; step < tiles(args.rank, 8u); step++) {
        let stage = (steps + step) % 2u * STAGE;
        stage_low_rank(8u * step, stage, tile, thread);
        workgroupBarrier();
        multiply_slice(&sums, stage, block, false);
    }
    #endif

    let results = subgroup * 16u * RESULT_STEP;
    @unroll for (var i = 0u; i < FRAGMENTS_Y; i++) {
        workgroupBarrier();
        @unroll for (var j = 0u; j < FRAGMENTS_X; j++) {
            subgroupMatrixStore<row_major>(&staged, results + 4u * j, sums[i][j], RESULT_STEP);
        }
        workgroupBarrier();
        for (var index = thread % 32u; index < 64u * FRAGMENTS_X; index += 32u) {
            let at = vec2u(index % (4u * FRAGMENTS_X), index / (4u * FRAGMENTS_X));
            let row = tile.y + block.y + 16u * i + at.y;
            let sum = bitcast<vec4f>(staged[results + at.y * RESULT_STEP + at.x]);
            store(row, (tile.x + block.x) / 4u + at.x, sum * row_scales[min(row, args.rows - 1u)]);
        }
    }
}
