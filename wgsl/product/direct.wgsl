// The product of operands.wgsl with no workgroup memory and no barrier, for software adapters.
// A thread computes one register tile, loading its operands straight from storage.

#if !GROUPED_BY
#include "product/operands.wgsl"
#endif
#if GROUPED_BY
#include "product/by_{GROUPED_BY}.wgsl"
#endif
#include "product/register_tile.wgsl"

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    #if GROUPED_BY
    if !enter_tile(group.y) { return; }
    #endif
    let m = group.y * TILE_ROW_QUADS + thread / THREADS_X;
    let n = group.x * TILE_COLUMN_QUADS + thread % THREADS_X;
    for (var k = 0u; k < args.depth; k++) {
        var blocks: array<mat4x4f, COLUMN_QUADS>;
        @unroll for (var j = 0u; j < COLUMN_QUADS; j++) {
            var stored: mat4x4f;
            @unroll for (var c = 0u; c < 4; c++) {
                let quad = weight_quad(k, min(n + j * THREADS_X, args.columns - 1u), c);
                stored[c] = unpack_weights(fetch_weights(quad));
            }
            blocks[j] = oriented(stored);
        }
        @unroll for (var i = 0u; i < ROW_QUADS; i++) {
            @unroll for (var c = 0u; c < 4; c++) {
                #if !GROUPED_BY
                let values = x[min(4u * (m + i * THREADS_Y) + c, args.rows - 1u) * args.depth + k];
                #endif
                #if GROUPED_BY
                let values = x[x_row(4u * (m + i * THREADS_Y) + c) * args.depth + k];
                #endif
                @unroll for (var j = 0u; j < COLUMN_QUADS; j++) {
                    sums[i][j][c] = add_product(sums[i][j][c], blocks[j], values);
                }
            }
        }
    }
    finish_tile(m, n);
}
