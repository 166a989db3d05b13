// Walks a segment token by token, with one head's state in registers. No state is ever stored:
// the backward pass is three more walks, whose states are rebuilt from vectors that were kept.
//
// The included SCAN says what a walk reads and adds. A thread holds one OWN quad of the state's
// columns (or rows) by SPAN quads of its other direction, which is WIDTH quads long and is split
// among LANES threads. For each token the lanes take the decayed state's products with READS
// vectors, add those up through workgroup memory, and then add UPDATES outer products.
//
// segments[i] = (first row, end of rows, state's slot in the cache, position of the first row).

#include "delta/heads.wgsl"

var<storage, read> qkv: array<vec4f>;
var<storage, read> gates: array<Gates>;
var<storage, read> segments: array<vec4u>;

#include "delta/scans/{SCAN}.wgsl"

const SPAN = (WIDTH + LANES - 1u) / LANES;
const THREADS = OWNERS * LANES;

struct Token { gates: Gates, own: array<vec4f, 2>, vectors: array<array<vec4f, SPAN>, VECTORS> }

// Two sets, used in turn, so that one barrier a token is enough.
var<workgroup> partial: array<vec4f, 2u * READS * THREADS>;

fn fetch_token(row: u32, head: u32, own: u32, lane: u32) -> Token {
    var token: Token;
    token.gates = gates[row * VALUE_HEADS + head];
    token.own = own_values(row, head, own);
    @unroll for (var s = 0u; s < SPAN; s++) {
        if lane + s * LANES < WIDTH {
            @unroll for (var i = 0u; i < VECTORS; i++) {
                token.vectors[i][s] = vector_quad(i, row, head, lane + s * LANES);
            }
        }
    }
    return token;
}

fn lane_total(at: u32) -> vec4f {
    var sums: array<vec4f, 2>;
    @unroll for (var lane = 0u; lane < LANES; lane++) {
        sums[lane % 2u] += partial[at + lane * OWNERS];
    }
    return sums[0] + sums[1];
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) invocation: u32) {
    let thread = invocation % THREADS;
    let lane = thread / OWNERS;
    let owner = thread % OWNERS;
    let live = group.x * OWNERS + owner < OWN;
    let own = min(group.x * OWNERS + owner, OWN - 1u);
    let head = group.y;
    let segment = segments[group.z];
    let length = segment.y - segment.x;

    // Column c of state[s] is the own quad at place c of the lane's quad s.
    var state: array<mat4x4f, SPAN>;
    #if CACHED
    let state_at = (segment.z * VALUE_HEADS + head) * 4u * WIDTH * OWN + own;
    @unroll for (var s = 0u; s < SPAN; s++) {
        if segment.w > 0u && lane + s * LANES < WIDTH {
            @unroll for (var c = 0u; c < 4; c++) {
                state[s][c] = states[state_at + (4u * (lane + s * LANES) + c) * OWN];
            }
        }
    }
    #endif

    var next = fetch_token(select(segment.x, segment.y - 1u, REVERSE), head, own, lane);
    var later_decay = 0.0;
    for (var step = 0u; step < length; step++) {
        let token = next;
        let row = select(segment.x + step, segment.y - 1u - step, REVERSE);
        let ahead = min(step + 1u, length - 1u);
        next = fetch_token(select(segment.x + ahead, segment.y - 1u - ahead, REVERSE), head, own, lane);
        let decay = select(token.gates.main.x, later_decay, REVERSE);
        later_decay = token.gates.main.x;

        let at = step % 2u * READS * THREADS;
        @unroll for (var i = 0u; i < READS; i++) {
            var sum = vec4f();
            @unroll for (var s = 0u; s < SPAN; s++) {
                sum = add_product(sum, state[s], token.vectors[i][s]);
            }
            partial[at + i * THREADS + thread] = sum * decay;
        }
        workgroupBarrier();

        // Only the first read can feed the update; what is just written out, one lane sums.
        var reads: array<vec4f, 2>;
        if FEEDBACK || lane == 0u { reads[0] = lane_total(at + owner); }
        let factors = update_factors(token.gates, token.own, reads[0]);
        if lane == 0u && live {
            if READS == 2u { reads[1] = lane_total(at + (READS - 1u) * THREADS + owner); }
            write_results(row, head, own, token.gates, token.own, reads);
        }
        @unroll for (var s = 0u; s < SPAN; s++) {
            state[s] *= decay;
            @unroll for (var i = 0u; i < UPDATES; i++) {
                state[s] = add_outer(state[s], token.vectors[UPDATED[i]][s], factors[i]);
            }
        }
    }

    #if CACHED
    @unroll for (var s = 0u; s < SPAN; s++) {
        if live && lane + s * LANES < WIDTH {
            @unroll for (var c = 0u; c < 4; c++) {
                states[state_at + (4u * (lane + s * LANES) + c) * OWN] = state[s][c];
            }
        }
    }
    #endif
}
