// gradient [rank, columns] += low_rank^T [rank, rows] x [rows, columns], for both LoRA matrices.
// A workgroup takes THREADS / LANES column quads and RANK_QUADS rank quads; LANES threads split
// the rows, BATCH in flight each. rank and columns are counted in quads.

#include "lib/math.wgsl"

struct Args { rows: u32, columns: u32, rank: u32, low_rank_first: u32, low_rank_step: u32 }
var<storage, read> low_rank: array<vec4f>;
var<storage, read> x: array<vec4f>;
var<storage, read_write> gradient: array<vec4f>;

const WIDTH = THREADS / LANES;

#if BARRIERS
var<workgroup> partial: array<vec4f, 4u * THREADS>;
#endif

fn add_to_gradient(r: u32, c: u32, n: u32, sum: vec4f) {
    if r < args.rank && n < args.columns { gradient[(4u * r + c) * args.columns + n] += sum; }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) invocation: u32) {
    let thread = invocation % THREADS;
    let lane = thread / WIDTH;
    let n = group.y * WIDTH + thread % WIDTH;
    let first_r = group.x * RANK_QUADS;
    var sums: array<mat4x4f, RANK_QUADS>;
    for (var first = lane; first < args.rows; first += BATCH * LANES) {
        @unroll for (var i = 0u; i < BATCH; i++) {
            let row = min(first + i * LANES, args.rows - 1u);
            let start = row * args.low_rank_step + args.low_rank_first;
            let loaded = x[row * args.columns + min(n, args.columns - 1u)];
            let values = select(vec4f(), loaded, first + i * LANES < args.rows);
            @unroll for (var r = 0u; r < RANK_QUADS; r++) {
                let factors = low_rank[start + min(first_r + r, args.rank - 1u)];
                sums[r] = add_outer(sums[r], factors, values);
            }
        }
    }

    @unroll for (var r = 0u; r < RANK_QUADS; r++) {
        #if BARRIERS
        @unroll for (var c = 0u; c < 4; c++) {
            partial[c * THREADS + thread] = sums[r][c];
        }
        workgroupBarrier();
        if lane < 4u {
            var sum = vec4f();
            for (var i = 0u; i < LANES; i++) {
                sum += partial[lane * THREADS + i * WIDTH + thread % WIDTH];
            }
            add_to_gradient(first_r + r, lane, n, sum);
        }
        workgroupBarrier();
        #endif
        #if !BARRIERS
        @unroll for (var c = 0u; c < 4; c++) {
            add_to_gradient(first_r + r, c, n, sums[r][c]);
        }
        #endif
    }
}
