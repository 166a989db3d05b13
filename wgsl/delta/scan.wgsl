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

// Column c of state[s] is the own quad at place c of the lane's quad s.
var<private> state: array<mat4x4f, SPAN>;

// Operands pass through workgroup memory a BLOCK of tokens at a time, the next block being fetched
// meanwhile. Fetched token by token, they would leave the walk waiting on memory.
const PADDED = SPAN * LANES;
const VECTOR_LOADS = (BLOCK * PADDED + THREADS - 1u) / THREADS;
const OWN_LOADS = (BLOCK * OWNERS + THREADS - 1u) / THREADS;

struct Fetched {
    gates: Gates,
    own: array<array<vec4f, 2>, OWN_LOADS>,
    vectors: array<array<vec4f, VECTORS>, VECTOR_LOADS>,
}

var<workgroup> block_gates: array<Gates, BLOCK>;
var<workgroup> block_own: array<array<array<vec4f, OWNERS>, 2>, BLOCK>;
var<workgroup> block_vectors: array<array<array<array<vec4f, LANES>, SPAN>, VECTORS>, BLOCK>;

fn row_at(segment: vec4u, step: u32) -> u32 {
    let held = min(step, segment.y - segment.x - 1u);
    return select(segment.x + held, segment.y - 1u - held, REVERSE);
}

fn fetch_block(segment: vec4u, first: u32, head: u32, first_own: u32, thread: u32) -> Fetched {
    var fetched: Fetched;
    fetched.gates = gates[row_at(segment, first + thread % BLOCK) * VALUE_HEADS + head];
    @unroll for (var load = 0u; load < OWN_LOADS; load++) {
        let index = thread + load * THREADS;
        let row = row_at(segment, first + index / OWNERS % BLOCK);
        fetched.own[load] = own_values(row, head, min(first_own + index % OWNERS, OWN - 1u));
    }
    @unroll for (var load = 0u; load < VECTOR_LOADS; load++) {
        let index = thread + load * THREADS;
        let row = row_at(segment, first + index / PADDED % BLOCK);
        @unroll for (var i = 0u; i < VECTORS; i++) {
            fetched.vectors[load][i] = vector_quad(i, row, head, min(index % PADDED, WIDTH - 1u));
        }
    }
    return fetched;
}

// `left` tokens remain in the segment. Those past its end get gates that leave the state alone.
fn stage_block(fetched: Fetched, left: u32, thread: u32) {
    if thread < BLOCK {
        let held = select(vec4f(1.0, 0.0, 0.0, 0.0), fetched.gates.main, thread < left);
        block_gates[thread] = Gates(held, fetched.gates.more);
    }
    @unroll for (var load = 0u; load < OWN_LOADS; load++) {
        let index = thread + load * THREADS;
        if index < BLOCK * OWNERS {
            block_own[index / OWNERS][0][index % OWNERS] = fetched.own[load][0];
            block_own[index / OWNERS][1][index % OWNERS] = fetched.own[load][1];
        }
    }
    @unroll for (var load = 0u; load < VECTOR_LOADS; load++) {
        let index = thread + load * THREADS;
        let quad = index % PADDED;
        if index < BLOCK * PADDED {
            @unroll for (var i = 0u; i < VECTORS; i++) {
                block_vectors[index / PADDED][i][quad / LANES][quad % LANES] =
                    select(vec4f(), fetched.vectors[load][i], quad < WIDTH);
            }
        }
    }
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
        if (FEEDBACK && i == 0u) || lane == step % BLOCK {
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

    var fetched = fetch_block(segment, 0u, head, group.x * OWNERS, thread);
    var later_decay = 0.0;
    for (var first = 0u; first < length; first += BLOCK) {
        workgroupBarrier();
        stage_block(fetched, length - first, thread);
        workgroupBarrier();
        fetched = fetch_block(segment, first + BLOCK, head, group.x * OWNERS, thread);
        // Lane t keeps token t's reads and writes them afterwards, so no branch breaks up the block.
        var kept = array<vec4f, 2>();
        for (var t = 0u; t < BLOCK; t++) {
            let g = block_gates[t];
            let values = array(block_own[t][0][owner], block_own[t][1][owner]);
            let decay = select(g.main.x, later_decay, REVERSE);
            later_decay = g.main.x;

            var sums = array<vec4f, 2>();
            @unroll for (var s = 0u; s < SPAN; s++) {
                state[s] *= decay;
                @unroll for (var i = 0u; i < READS; i++) {
                    sums[i] = add_product(sums[i], state[s], block_vectors[t][i][s][lane]);
                }
            }
            let reads = add_lanes(sums, first + t, lane, owner);
            let factors = update_factors(g, values, reads[0]);
            @unroll for (var s = 0u; s < SPAN; s++) {
                @unroll for (var i = 0u; i < UPDATES; i++) {
                    state[s] = add_outer(state[s], block_vectors[t][UPDATED[i]][s][lane], factors[i]);
                }
            }
            kept = array(select(kept[0], reads[0], lane == t), select(kept[1], reads[1], lane == t));
        }
        if lane < BLOCK && live && first + lane < length {
            let values = array(block_own[lane][0][owner], block_own[lane][1][owner]);
            write_results(row_at(segment, first + lane), head, own, block_gates[lane], values, kept);
        }
    }

    #if CACHED
    @unroll for (var s = 0u; s < SPAN; s++) {
        if live && lane + s * LANES < WIDTH { states[at + s * LANES] = state[s]; }
    }
    #endif
}
