// The TRANSPOSED product of operands.wgsl where y is too small to fill a GPU with tiles: a few
// tokens, or LoRA's few columns. LANES threads split the depth of a block of ROWS rows and
// COLUMN_QUADS column quads, and a workgroup holds THREADS / LANES such blocks side by side.
// A lane takes DEPTH_RUN quads in a row, which lets it decode a packed block's scales once.
// ROWS is at most 4. An INPUT that has scales comes with no LOW_RANK, which they would multiply.

#if !SEVERAL
#include "product/operands.wgsl"
#endif
#if SEVERAL
#include "product/side_by_side.wgsl"
#endif
#include "lib/lanes.wgsl"

const QUADS = ROWS * COLUMN_QUADS;

// A workgroup's place among its layer's, that layer's sizes, and the first quad of its weight.
struct Layer { group: u32, columns: u32, rank: u32, first_quad: u32 }

#if !SEVERAL
fn choose_layer(group: u32, quads_a_group: u32) -> Layer {
    return Layer(group, args.columns, args.rank, 0u);
}
#endif

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) invocation: u32) {
    let thread = invocation % THREADS;
    let lane = thread % LANES;
    let first_row = group.y * ROWS;
    let layer = choose_layer(group.x, THREADS / LANES * COLUMN_QUADS);
    let first_n = lane_row(layer.group, thread) * COLUMN_QUADS;
    let runs = args.depth / DEPTH_RUN;
    var sums: array<array<vec4f, COLUMN_QUADS>, ROWS>;
    var squares = vec4f();
    #if LOW_RANK
    for (var r = lane; r < layer.rank; r += LANES) {
        @unroll for (var j = 0u; j < COLUMN_QUADS; j++) {
            let block = lift_block(r, min(first_n + j, layer.columns - 1u));
            @unroll for (var i = 0u; i < ROWS; i++) {
                sums[i][j] = add_product(sums[i][j], block, low_rank_quad(first_row + i, r));
            }
        }
    }
    #endif
    for (var run = lane; run < runs; run += LANES) {
        @unroll for (var k = 0u; k < DEPTH_RUN; k++) {
            var values: array<vec4f, ROWS>;
            @unroll for (var i = 0u; i < ROWS; i++) {
                let start = min(first_row + i, args.rows - 1u) * runs * DEPTH_RUN;
                values[i] = input_quad(start, run * DEPTH_RUN + k);
                squares[i] += input_squares(start, run * DEPTH_RUN + k);
            }
            @unroll for (var j = 0u; j < COLUMN_QUADS; j++) {
                var stored: mat4x4f;
                @unroll for (var c = 0u; c < 4; c++) {
                    let row = 4u * min(first_n + j, layer.columns - 1u) + c;
                    let first = (layer.first_quad / DEPTH_RUN + row * runs + run) * DEPTH_RUN;
                    stored[c] = unpack_weights(fetch_weights(first | k));
                }
                let block = transpose(stored);
                @unroll for (var i = 0u; i < ROWS; i++) {
                    sums[i][j] = add_product(sums[i][j], block, values[i]);
                }
            }
        }
    }
    let scales = input_scales(squares, thread);
    @unroll for (var q = 0u; q < QUADS; q++) {
        var sum = lane_sums(sums[q / COLUMN_QUADS][q % COLUMN_QUADS], thread) * scales[q / COLUMN_QUADS];
        if lane == q % LANES {
            let at = vec2u(first_row + q / COLUMN_QUADS, first_n + q % COLUMN_QUADS);
            #if ADDEND
            sum += addend_quad(at.x, at.y);
            #endif
            store(at.x, at.y, sum);
        }
    }
}
