// A thread's share of y: ROW_QUADS x COLUMN_QUADS blocks of 4 x 4, a matrix column for each row.
// Its blocks lie THREADS_Y and THREADS_X quads apart, so that neighbouring threads store together.

const THREADS = THREADS_X * THREADS_Y;
const TILE_ROW_QUADS = ROW_QUADS * THREADS_Y;
const TILE_COLUMN_QUADS = COLUMN_QUADS * THREADS_X;

var<private> sums: array<array<mat4x4f, COLUMN_QUADS>, ROW_QUADS>;

// Adds the other terms and stores. m and n are the row quad and column quad of the first block.
fn finish_tile(m: u32, n: u32) {
    #if LOW_RANK
    for (var r = own_part; r < args.rank; r += args.parts) {
        @unroll for (var j = 0u; j < COLUMN_QUADS; j++) {
            let block = lift_block(r, min(n + j * THREADS_X, args.columns - 1u));
            @unroll for (var i = 0u; i < ROW_QUADS; i++) {
                @unroll for (var c = 0u; c < 4; c++) {
                    let values = low_rank_quad(4u * (m + i * THREADS_Y) + c, r);
                    sums[i][j][c] = add_product(sums[i][j][c], block, values);
                }
            }
        }
    }
    #endif
    #if ADDEND
    if own_part == 0u {
        @unroll for (var i = 0u; i < ROW_QUADS; i++) {
            @unroll for (var c = 0u; c < 4; c++) {
                @unroll for (var j = 0u; j < COLUMN_QUADS; j++) {
                    sums[i][j][c] += addend_quad(4u * (m + i * THREADS_Y) + c, n + j * THREADS_X);
                }
            }
        }
    }
    #endif
    @unroll for (var i = 0u; i < ROW_QUADS; i++) {
        @unroll for (var c = 0u; c < 4; c++) {
            @unroll for (var j = 0u; j < COLUMN_QUADS; j++) {
                store(4u * (m + i * THREADS_Y) + c, n + j * THREADS_X, sums[i][j][c]);
            }
        }
    }
}
