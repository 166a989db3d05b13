// The product of operands.wgsl with no workgroup memory and no barrier, for software adapters.
// A thread computes one register tile, loading its operands straight from storage.

#include "product/operands.wgsl"
#include "product/register_tile.wgsl"

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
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
                let values = x[min(4u * (m + i * THREADS_Y) + c, args.rows - 1u) * args.depth + k];
                @unroll for (var j = 0u; j < COLUMN_QUADS; j++) {
                    sums[i][j][c] = add_product(sums[i][j][c], blocks[j], values);
                }
            }
        }
    }
    finish_tile(m, n);
}
