// Walks a segment token by token, with one head's state in registers. No state is ever stored:
// the backward pass is three more walks, whose states are rebuilt from vectors that were kept.
//
// The included SCAN says what a walk reads and adds. A thread holds one OWN quad of the state's
// columns (or rows) by SPAN quads of its other direction, which is WIDTH quads long and is split
// among LANES threads. For each token the lanes take the decayed state's products with READS
// vectors, add those up, and then add UPDATES outer products.
//
// segments[i] = (first row, end of rows, state's slot in the cache, position of the first row).

#include "delta/heads.wgsl"

var<storage, read> qkv: array<vec4f>;
var<storage, read> gates: array<Gates>;
var<storage, read> segments: array<vec4u>;

#include "delta/scans/{SCAN}.wgsl"

const SPAN = (WIDTH + LANES - 1u) / LANES;
const OWNERS = THREADS / LANES;

struct Token { gates: Gates, own: array<vec4f, 2>, vectors: array<array<vec4f, SPAN>, VECTORS> }

// Column c of state[s] is the own quad at place c of the lane's quad s.
var<private> state: array<mat4x4f, SPAN>;

fn fetch_token(row: u32, head: u32, own: u32, lane: u32) -> Token {
    var token: Token;
    token.gates = gates[row * VALUE_HEADS + head];
    token.own = own_values(row, head, own);
    @unroll for (var s = 0u; s < SPAN; s++) {
        if WIDTH % LANES == 0u || lane + s * LANES < WIDTH {
            @unroll for (var i = 0u; i < VECTORS; i++) {
                token.vectors[i][s] = vector_quad(i, row, head, lane + s * LANES);
            }
        }
    }
    return token;
}

#if BARRIERS
// Two sets, used in turn, so that one barrier a token is enough.
var<workgroup> partial: array<array<array<array<vec4f, OWNERS>, LANES>, READS>, 2>;

fn add_lanes(sums: array<vec4f, 2>, step: u32, lane: u32, owner: u32) -> array<vec4f, 2> {
    @unroll for (var i = 0u; i < READS; i++) {
        partial[step % 2u][i][lane][owner] = sums[i];
    }
    workgroupBarrier();
    var totals: array<vec4f, 2>;
    @unroll for (var i = 0u; i < READS; i++) {
        // Only the first read can feed the update; what is just written out, one lane sums.
        if (FEEDBACK && i == 0u) || lane == 0u {
            @unroll for (var other = 0u; other < LANES; other++) {
                totals[i] += partial[step % 2u][i][other][owner];
            }
        }
    }
    return totals;
}
#endif
#if !BARRIERS
fn add_lanes(sums: array<vec4f, 2>, step: u32, lane: u32, owner: u32) -> array<vec4f, 2> {
    var totals = sums;
    @unroll for (var round = 0u; round < SHUFFLES; round++) {
        @unroll for (var i = 0u; i < READS; i++) {
            totals[i] += subgroupShuffleXor(totals[i], 1u << round);
        }
    }
    return totals;
}
#endif

fn row_at(segment: vec4u, step: u32) -> u32 {
    let held = min(step, segment.y - segment.x - 1u);
    return select(segment.x + held, segment.y - 1u - held, REVERSE);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) invocation: u32) {
    let thread = invocation % THREADS;
    // Shuffled lanes must be neighbours. Through workgroup memory, owners do better as neighbours.
    let lane = select(thread % LANES, thread / OWNERS, BARRIERS);
    let owner = select(thread / LANES, thread % OWNERS, BARRIERS);
    let live = group.x * OWNERS + owner < OWN;
    let own = min(group.x * OWNERS + owner, OWN - 1u);
    let head = group.y;
    let segment = segments[group.z];
    let length = segment.y - segment.x;

    #if CACHED
    let at = state_at(segment.z, head, own) + lane;
    @unroll for (var s = 0u; s < SPAN; s++) {
        if segment.w > 0u && lane + s * LANES < WIDTH { state[s] = states[at + s * LANES]; }
    }
    #endif

    // Loads run AHEAD tokens before their use, to hide the memory's latency.
    var coming: array<Token, AHEAD>;
    @unroll for (var turn = 0u; turn < AHEAD; turn++) {
        coming[turn] = fetch_token(row_at(segment, turn), head, own, lane);
    }
    var later_decay = 0.0;
    for (var first = 0u; first < length; first += AHEAD) {
        @unroll for (var turn = 0u; turn < AHEAD; turn++) {
            let step = first + turn;
            if step >= length { break; }
            let token = coming[turn];
            coming[turn] = fetch_token(row_at(segment, step + AHEAD), head, own, lane);
            let decay = select(token.gates.main.x, later_decay, REVERSE);
            later_decay = token.gates.main.x;

            var sums = array<vec4f, 2>();
            @unroll for (var s = 0u; s < SPAN; s++) {
                state[s] *= decay;
                @unroll for (var i = 0u; i < READS; i++) {
                    sums[i] = add_product(sums[i], state[s], token.vectors[i][s]);
                }
            }
            let reads = add_lanes(sums, step, lane, owner);
            let factors = update_factors(token.gates, token.own, reads[0]);
            if lane == 0u && live {
                write_results(row_at(segment, step), head, own, token.gates, token.own, reads);
            }
            @unroll for (var s = 0u; s < SPAN; s++) {
                @unroll for (var i = 0u; i < UPDATES; i++) {
                    state[s] = add_outer(state[s], token.vectors[UPDATED[i]][s], factors[i]);
                }
            }
        }
    }

    #if CACHED
    @unroll for (var s = 0u; s < SPAN; s++) {
        if live && lane + s * LANES < WIDTH { states[at + s * LANES] = state[s]; }
    }
    #endif
}
