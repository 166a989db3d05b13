// Finds a request's k largest logits in order, ties by lowest id, and then draws from them or
// reports them. One workgroup serves one request.
//
// The k best logits lie under the k best nodes at every level of the tree of peaks.wgsl, so a beam
// of k nodes descends it: groups, branches, twigs, logits. Children that reach the beam's last key
// enter a pool, in any order, and each finds its rank there by counting. The pool typically holds
// little more than k, and never more than 16 k.
//
//   tape [1 + draws, requests]: the draws made so far; then for each draw a uniform number, which
//       is replaced by the token, or by BROKEN or NO_TOKEN
//   tokens [rows]: the token again, where the next step reads it
//   reports [requests, 2 + MOST]: (count, unused), the masses of all logits, then (id, logit)
//
// width is counted in quads.

#include "sampling/common.wgsl"

struct Args { width: u32, vocab: u32, groups: u32, reporting: u32, request_count: u32 }
var<storage, read> requests: array<Request>;
var<storage, read> logits: array<vec4u>;
var<storage, read> tree: array<vec4u>;
var<storage, read> masses: array<vec2f>;
var<storage, read_write> tape: array<u32>;
var<storage, read_write> tokens: array<u32>;
var<storage, read_write> reports: array<vec2u>;

const THREADS = 256u;
const POOL = 16u * MOST;
const NO_TOKEN = 0xFFFFFFFEu;

// Entries are (key, node).
var<workgroup> pool: array<vec2u, POOL>;
var<workgroup> beam: array<vec2u, MOST>;
var<workgroup> pool_sizes: array<atomic<u32>, 4>;
var<workgroup> weights: array<vec2f, THREADS>;

fn offer(level: u32, key: u32, node: u32, least: u32) {
    if key >= least { pool[atomicAdd(&pool_sizes[level], 1u)] = vec2u(key, node); }
}

fn rank_in_pool(own: vec2u, size: u32) -> u32 {
    var rank = 0u;
    for (var start = 0u; start < size; start += 4u) {
        @unroll for (var i = 0u; i < 4; i++) {
            let other = pool[start + i];
            let ahead = (other.x > own.x) | ((other.x == own.x) & (other.y < own.y));
            rank += u32(ahead & (start + i < size));
        }
    }
    return rank;
}

// Top-p and min-p each keep a prefix. `weights` holds those of the beam.
fn draw(request: Request, size: u32, chance: f32) -> u32 {
    if size == 0u { return NO_TOKEN; }
    if beam[0].x == BROKEN { return BROKEN; }
    var total = 0.0;
    for (var i = 0u; i < size; i++) { total += weights[i].x; }
    let nucleus = select(request.top_p * total, 2.0 * total, request.top_p >= 1.0);
    let top = logit_of(beam[0].x);
    var kept = 1u;
    var sums = weights[0];
    while kept < size && sums.x < nucleus && top - logit_of(beam[kept].x) <= request.widest_gap {
        sums += weights[kept];
        kept++;
    }
    var chosen = 0u;
    var edge = weights[0].y;
    while chosen + 1u < kept && edge <= chance * sums.y && edge < sums.y {
        chosen++;
        edge += weights[chosen].y;
    }
    return beam[chosen].y;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let request = requests[group.x];
    // In quads, as all places in the tree are here.
    let twigs = 17u * args.groups * group.x;
    let branches = twigs + 16u * args.groups;

    // wgpu-native does not zero workgroup memory.
    if thread < 4u { atomicStore(&pool_sizes[thread], 0u); }
    workgroupBarrier();
    for (var i = thread; i < args.groups; i += THREADS) { offer(0u, largest_key(tree[branches + i]), i, 1u); }
    var size = 0u;
    for (var level = 0u; level < 4u; level++) {
        workgroupBarrier();
        let pooled = atomicLoad(&pool_sizes[level]);
        for (var i = thread; i < pooled; i += THREADS) {
            let rank = rank_in_pool(pool[i], pooled);
            if rank < request.count { beam[rank] = pool[i]; }
        }
        workgroupBarrier();
        size = min(pooled, request.count);
        if level == 3u { break; }

        let least = select(1u, beam[request.count - 1u].x, size == request.count);
        let quads = select(4u, 1u, level == 0u);  // of children, under one node
        for (var i = thread; i < size * quads; i += THREADS) {
            let quad = beam[i / quads].y * quads + i % quads;
            var keys: vec4u;
            if level < 2u {
                keys = tree[select(twigs, branches, level == 0u) + quad];
            } else {
                keys = keys_of(logits[request.row * args.width + min(quad, args.width - 1u)], quad, args.vocab);
            }
            @unroll for (var j = 0u; j < 4; j++) {
                offer(level + 1u, keys[j], 4u * quad + j, least);
            }
        }
    }

    let top = select(0u, beam[0].x, size > 0u);
    let report = (2u + MOST) * group.x;
    var weight = vec2f();
    if args.reporting != 0u {
        for (var i = thread; i < 4u * args.groups; i += THREADS) {
            let share = weights_below(top, tree[branches + i / 4u][i % 4u], request.temperature);
            weight += share * masses[4u * args.groups * group.x + i];
        }
        if thread < size && top != BROKEN {
            reports[report + 2u + thread] = vec2u(beam[thread].y, bitcast<u32>(logit_of(beam[thread].x)));
        }
    } else if thread < size {
        weight = weights_below(top, beam[thread].x, request.temperature);
    }
    weights[thread] = weight;
    workgroupBarrier();

    if thread != 0u { return; }
    if args.reporting != 0u {
        var total = vec2f();
        for (var i = 0u; i < THREADS; i++) { total += weights[i]; }
        reports[report] = vec2u(select(size, BROKEN, top == BROKEN), 0u);
        reports[report + 1u] = bitcast<vec2u>(total);
        return;
    }
    tape[group.x] += 1u;
    let place = tape[group.x] * args.request_count + group.x;
    let token = draw(request, size, bitcast<f32>(tape[place]));
    tape[place] = token;
    // Steps already queued will run, so they need a real token even after a failure.
    let fed = select(token, 0u, token >= NO_TOKEN);
    tokens[request.row] = fed;
    tokens[request.negative_row] = fed;
}
