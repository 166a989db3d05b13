// The TRANSPOSED product of operands.wgsl where y is too small to fill a GPU with tiles: a single
// token, or LoRA's few columns. LANES threads split the depth of a block of ROWS rows and
// COLUMN_QUADS column quads, and a workgroup holds THREADS / LANES such blocks side by side.

#include "product/operands.wgsl"

const QUADS = ROWS * COLUMN_QUADS;

fn finish(row: u32, n: u32, sum: vec4f) {
    var value = sum;
    #if LOW_RANK
    for (var r = 0u; r < args.rank; r++) {
        let values = low_rank[min(row, args.rows - 1u) * args.rank + r];
        value = add_product(value, lift_block(r, min(n, args.columns - 1u)), values);
    }
    #endif
    store(row, n, value);
}

#if SHARED_ROWS
var<workgroup> partial: array<vec4f, QUADS * THREADS>;
// The lanes' sums meet in two rounds: RUNS threads for each quad, then one.
const RUNS = LANES / QUADS;
#endif

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) invocation: u32) {
    let thread = invocation % THREADS;
    let lane = thread % LANES;
    let first_row = group.y * ROWS;
    let first_n = (group.x * (THREADS / LANES) + thread / LANES) * COLUMN_QUADS;
    var sums: array<vec4f, QUADS>;
    for (var k = lane; k < args.depth; k += LANES) {
        var values: array<vec4f, ROWS>;
        @unroll for (var i = 0u; i < ROWS; i++) {
            values[i] = x[min(first_row + i, args.rows - 1u) * args.depth + k];
        }
        @unroll for (var j = 0u; j < COLUMN_QUADS; j++) {
            var stored: mat4x4f;
            @unroll for (var c = 0u; c < 4; c++) {
                let quad = weight_quad(k, min(first_n + j, args.columns - 1u), c);
                stored[c] = unpack_weights(fetch_weights(quad));
            }
            let block = oriented(stored);
            @unroll for (var i = 0u; i < ROWS; i++) {
                sums[i * COLUMN_QUADS + j] = add_product(sums[i * COLUMN_QUADS + j], block, values[i]);
            }
        }
    }

    #if SHARED_ROWS
    @unroll for (var q = 0u; q < QUADS; q++) {
        partial[q * THREADS + thread] = sums[q];
    }
    workgroupBarrier();
    let mine = lane / RUNS;
    let at = mine * THREADS + (thread - lane) + lane % RUNS;
    var sum = vec4f();
    @unroll for (var i = 0u; i < QUADS; i++) {
        sum += partial[at + (i + mine) % QUADS * RUNS];
    }
    partial[at] = sum;
    workgroupBarrier();
    if lane % RUNS == 0u {
        for (var i = 1u; i < RUNS; i++) { sum += partial[at + i]; }
        finish(first_row + mine / COLUMN_QUADS, first_n + mine % COLUMN_QUADS, sum);
    }
    #endif
    #if !SHARED_ROWS
    @unroll for (var q = 0u; q < QUADS; q++) {
        finish(first_row + q / COLUMN_QUADS, first_n + q % COLUMN_QUADS, sums[q]);
    }
    #endif
}
