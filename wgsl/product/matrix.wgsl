// The product of operands.wgsl on matrix units: f16 operands, f32 sums. x arrives from
// to_halves.wgsl. A workgroup computes a tile of y, and each of its subgroups of 32 a block of
// FRAGMENTS_Y x FRAGMENTS_X fragments of 16 x 16. Slices pass through workgroup memory, in
// octets of eight values, DEPTH_OCTETS deep; LoRA's term is just more slices.

enable f16;
enable chromium_experimental_subgroup_matrix;
// A subgroup's offsets are uniform within it, which the compiler cannot prove.
diagnostic(off, chromium.subgroup_matrix_uniformity);

#include "product/operands.wgsl"

alias Left = subgroup_matrix_left<f16, 16, 16>;
alias Right = subgroup_matrix_right<f16, 16, 16>;
alias Result = subgroup_matrix_result<f32, 16, 16>;
alias Sums = array<array<Result, FRAGMENTS_X>, FRAGMENTS_Y>;

const THREADS = 32u * SUBGROUPS_X * SUBGROUPS_Y;
const TILE_ROWS = 16u * FRAGMENTS_Y * SUBGROUPS_Y;
const TILE_COLUMNS = 16u * FRAGMENTS_X * SUBGROUPS_X;
const DEPTH_FRAGMENTS = DEPTH_OCTETS / 2u;
const X_LOADS = DEPTH_OCTETS * TILE_ROWS / THREADS;
const W_LOADS = DEPTH_OCTETS * TILE_COLUMNS / THREADS;
// Staged rows have one octet of padding, which spreads a fragment's rows over the banks. A row
// runs along the depth, or for W' as stored along a subgroup's columns.
const DEPTH_STEP = DEPTH_OCTETS + 1u;
const COLUMNS_STEP = 2u * FRAGMENTS_X + 1u;
// At the end, x_slice holds one row of fragments for each subgroup, as f32.
const RESULT_STEP = 4u * FRAGMENTS_X + 1u;
const RESULT_QUADS = 2u * FRAGMENTS_X;
const X_PART = 16u * max(FRAGMENTS_Y * DEPTH_STEP, SUBGROUPS_X * RESULT_STEP);
const W_PART = max(16u * FRAGMENTS_X * DEPTH_STEP, 8u * DEPTH_OCTETS * COLUMNS_STEP);

// A part for each row and each column of subgroups. Fragments then load from constant offsets; the
// bounds check on any other offset halves the kernel's speed.
var<workgroup> x_slice: array<array<vec4u, X_PART>, SUBGROUPS_Y>;
var<workgroup> w_slice: array<array<vec4u, W_PART>, SUBGROUPS_X>;
var<private> x_fetched: array<vec4u, X_LOADS>;
var<private> w_fetched: array<array<Packed, 2>, W_LOADS>;

// (octet along the staged row, staged row) of a thread's load.
fn along_depth(index: u32) -> vec2u { return vec2u(index % DEPTH_OCTETS, index / DEPTH_OCTETS); }
fn along_columns(index: u32) -> vec2u {
    return vec2u(index % (TILE_COLUMNS / 8u), index / (TILE_COLUMNS / 8u));
}

// `tile` is the first column and the first row.
fn fetch_slice(step: u32, tile: vec2u, thread: u32) {
    let octets = args.depth / 2u;
    @unroll for (var load = 0u; load < X_LOADS; load++) {
        let at = along_depth(thread + load * THREADS);
        let row = min(tile.y + at.y, args.rows - 1u);
        x_fetched[load] = halves[row * octets + min(DEPTH_OCTETS * step + at.x, octets - 1u)];
    }
    @unroll for (var load = 0u; load < W_LOADS; load++) {
        var octet = 0u;
        if TRANSPOSED {
            let at = along_depth(thread + load * THREADS);
            let row = min(tile.x + at.y, 4u * args.columns - 1u);
            octet = row * octets + min(DEPTH_OCTETS * step + at.x, octets - 1u);
        } else {
            let at = along_columns(thread + load * THREADS);
            let row = min(8u * DEPTH_OCTETS * step + at.y, 4u * args.depth - 1u);
            octet = row * (args.columns / 2u) + min(tile.x / 8u + at.x, args.columns / 2u - 1u);
        }
        w_fetched[load] = array(fetch_weights(2u * octet), fetch_weights((2u * octet) | 1u));
    }
}

fn stage_x(at: vec2u, octet: vec4u) {
    x_slice[at.y / (16u * FRAGMENTS_Y)][at.y % (16u * FRAGMENTS_Y) * DEPTH_STEP + at.x] = octet;
}

fn stage_w(index: u32, transposed: bool, values: mat2x4f) {
    if transposed {
        let at = along_depth(index);
        w_slice[at.y / (16u * FRAGMENTS_X)][at.y % (16u * FRAGMENTS_X) * DEPTH_STEP + at.x] =
            pack_halves(values);
    } else {
        let at = along_columns(index);
        w_slice[at.x / (2u * FRAGMENTS_X)][at.y * COLUMNS_STEP + at.x % (2u * FRAGMENTS_X)] =
            pack_halves(values);
    }
}

fn stage_slice(step: u32, thread: u32) {
    @unroll for (var load = 0u; load < X_LOADS; load++) {
        let at = along_depth(thread + load * THREADS);
        stage_x(at, select(vec4u(), x_fetched[load], DEPTH_OCTETS * step + at.x < args.depth / 2u));
    }
    @unroll for (var load = 0u; load < W_LOADS; load++) {
        let values = mat2x4f(unpack_weights(w_fetched[load][0]), unpack_weights(w_fetched[load][1]));
        stage_w(thread + load * THREADS, TRANSPOSED, values);
    }
}

#if LOW_RANK
fn stage_low_rank(first_r: u32, tile: vec2u, thread: u32) {
    @unroll for (var load = 0u; load < X_LOADS; load++) {
        let at = along_depth(thread + load * THREADS);
        let row = min(tile.y + at.y, args.rows - 1u);
        var values = mat2x4f();
        @unroll for (var i = 0u; i < 2; i++) {
            let r = first_r + 2u * at.x + i;
            if r < args.rank { values[i] = low_rank_quad(row, r) / row_scales[row]; }
        }
        stage_x(at, pack_halves(values));
    }
    @unroll for (var load = 0u; load < W_LOADS; load++) {
        let at = along_columns(thread + load * THREADS);
        let row = 4u * args.lift_first + min(4u * first_r + at.y, 4u * args.rank - 1u);
        let quad = row * args.columns + min(tile.x / 4u + 2u * at.x, args.columns - 2u);
        stage_w(thread + load * THREADS, false, mat2x4f(lift[quad], lift[quad + 1u]));
    }
}
#endif

// `part` is the subgroup's column and row among the subgroups.
fn multiply_slice(sums: ptr<function, Sums>, part: vec2u, transposed: bool) {
    @unroll for (var k = 0u; k < DEPTH_FRAGMENTS; k++) {
        var left: array<Left, FRAGMENTS_Y>;
        @unroll for (var i = 0u; i < FRAGMENTS_Y; i++) {
            const AT = 16u * i * DEPTH_STEP + 2u * k;
            left[i] = subgroupMatrixLoad<Left, row_major>(&x_slice[part.y], AT, DEPTH_STEP);
        }
        @unroll for (var j = 0u; j < FRAGMENTS_X; j++) {
            var right: Right;
            if transposed {
                const AT = 16u * j * DEPTH_STEP + 2u * k;
                right = subgroupMatrixLoad<Right, col_major>(&w_slice[part.x], AT, DEPTH_STEP);
            } else {
                const AT = 16u * k * COLUMNS_STEP + 2u * j;
                right = subgroupMatrixLoad<Right, row_major>(&w_slice[part.x], AT, COLUMNS_STEP);
            }
            @unroll for (var i = 0u; i < FRAGMENTS_Y; i++) {
                (*sums)[i][j] = subgroupMatrixMultiplyAccumulate(left[i], right, (*sums)[i][j]);
            }
        }
    }
}

// (column quad, row) of a thread's nth quad in its subgroup's row of fragments.
fn result_place(thread: u32, n: u32) -> vec2u {
    let index = thread % 32u + 32u * n;
    return vec2u(index % (4u * FRAGMENTS_X), index / (4u * FRAGMENTS_X));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) invocation: u32) {
    let thread = invocation % THREADS;
    let part = vec2u(thread / 32u % SUBGROUPS_X, thread / 32u / SUBGROUPS_X);
    let tile = group.xy * vec2u(TILE_COLUMNS, TILE_ROWS);
    var sums: Sums;
    fetch_slice(0u, tile, thread);
    for (var step = 0u; step < tiles(args.depth, 2u * DEPTH_OCTETS); step++) {
        stage_slice(step, thread);
        workgroupBarrier();
        fetch_slice(step + 1u, tile, thread);
        multiply_slice(&sums, part, TRANSPOSED);
        workgroupBarrier();
    }
    #if LOW_RANK
    for (var first_r = 0u; first_r < args.rank; first_r += 2u * DEPTH_OCTETS) {
        stage_low_rank(first_r, tile, thread);
        workgroupBarrier();
        multiply_slice(&sums, part, false);
        workgroupBarrier();
    }
    #endif

    let block = tile + 16u * part * vec2u(FRAGMENTS_X, FRAGMENTS_Y);
    let results = part.x * 16u * RESULT_STEP;
    @unroll for (var i = 0u; i < FRAGMENTS_Y; i++) {
        @unroll for (var j = 0u; j < FRAGMENTS_X; j++) {
            subgroupMatrixStore<row_major>(&x_slice[part.y], results + 4u * j, sums[i][j], RESULT_STEP);
        }
        workgroupBarrier();
        var quads: array<vec4f, RESULT_QUADS>;
        @unroll for (var n = 0u; n < RESULT_QUADS; n++) {
            let at = result_place(thread, n);
            let row = block.y + 16u * i + at.y;
            let sum = bitcast<vec4f>(x_slice[part.y][results + at.y * RESULT_STEP + at.x]);
            quads[n] = sum * row_scales[min(row, args.rows - 1u)];
            #if ADDEND
            quads[n] += addend_quad(row, block.x / 4u + at.x);
            #endif
        }
        @unroll for (var n = 0u; n < RESULT_QUADS; n++) {
            let at = result_place(thread, n);
            store(block.y + 16u * i + at.y, block.x / 4u + at.x, quads[n]);
        }
        workgroupBarrier();
    }
}
