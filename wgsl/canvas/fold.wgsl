// Folds a chunk of the vocabulary into each position's `Running`, LANES threads to a position.
// The draw is the token with the largest z + Gumbel noise, which follows softmax(z) exactly and
// needs no second pass. The noise follows from the position's key and the token's id.
//
//   logits [rows, width]: `count` real columns, for token ids from `first`; they become the weights
//   expected [rows, hidden]: the sum of weight * embedding over earlier chunks; it moves to the new
//       largest, ready for the product that adds this chunk's. width and hidden are counted in quads.

#include "lib/math.wgsl"
#include "lib/finite.wgsl"
#include "lib/lanes.wgsl"
#include "lib/scramble.wgsl"
#include "canvas/running.wgsl"

struct Args { rows: u32, width: u32, hidden: u32, first: u32, count: u32, temperature: f32 }
var<storage, read> keys: array<u32>;
var<storage, read_write> logits: array<vec4u>;
var<storage, read_write> running: array<Running>;
var<storage, read_write> expected: array<vec4f>;

// A weight is 0 in f32 well before this gap.
const WIDEST_GAP = 120.0;

// -log(-log(1 - v)) for v uniform in (0, 1). The winners are those with v near 0, where WGSL lets
// log(1 - v) err by more than v itself, so there the series stands in.
fn gumbel(bits: vec4u) -> vec4f {
    let v = min((vec4f(bits) + 0.5) * 0x1p-32f, vec4f(1.0 - 0x1p-24f));
    let series = v * (1.0 + v * (0.5 + v * (1.0 / 3.0 + v * 0.25)));
    return -log(select(-log(1.0 - v), series, v < vec4f(0x1p-5f)));
}

fn columns_of(i: u32) -> vec4u { return 4u * i + vec4u(0, 1, 2, 3); }

fn tempered(bits: vec4u, i: u32) -> vec4f {
    return select(vec4f(LOWEST), bitcast<vec4f>(bits) / args.temperature, columns_of(i) < vec4u(args.count));
}

// Four running maxima, each with the first token that reached it.
struct Leaders { values: vec4f, ids: vec4f }

fn challenged(leaders: Leaders, values: vec4f, ids: vec4f) -> Leaders {
    return Leaders(max(leaders.values, values), select(leaders.ids, ids, values > leaders.values));
}

// Negated, so that the largest over the lanes is the first token that reached `top`.
fn first_at(leaders: Leaders, top: f32) -> f32 {
    return max4(select(vec4f(LOWEST), -leaders.ids, leaders.values == vec4f(top)));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = lane_row(group.x, thread);
    let lane = thread % LANES;
    // Rows past the end keep the barriers company, with empty loops.
    let live = row < args.rows;
    let width = select(0u, args.width, live);
    let start = row * args.width;

    // Lane 0 alone touches `running`, and brings in the earlier chunks as its own first candidates.
    var before = Running(LOWEST, 0.0, LOWEST, 0.0, 0.0, 0.0, 0.0, 0.0);
    if live && lane == 0u && args.first > 0u { before = running[row]; }
    var plain = Leaders(vec4f(before.largest), vec4f(before.likeliest));
    var noisy = Leaders(vec4f(before.largest_noisy), vec4f(before.drawn));
    var broken = before.broken;
    let key = scramble(vec4u(keys[min(row, args.rows - 1u)]));
    for (var i = lane; i < width; i += LANES) {
        let bits = logits[start + i];
        let ids = args.first + columns_of(i);
        let z = tempered(bits, i);
        plain = challenged(plain, z, vec4f(ids));
        noisy = challenged(noisy, z + gumbel(scramble(key ^ scramble(ids))), vec4f(ids));
        broken = max(broken, f32(any(is_not_finite(bits))));
    }
    let tops = across_lanes(vec4f(max4(plain.values), max4(noisy.values), broken, 0.0), thread, true);
    let winners = -across_lanes(vec4f(first_at(plain, tops.x), first_at(noisy, tops.y), 0.0, 0.0), thread, true);

    var weights = vec4f();
    var weighted_gaps = vec4f();
    for (var i = lane; i < width; i += LANES) {
        let gaps = min(tops.x - tempered(logits[start + i], i), vec4f(WIDEST_GAP));
        let own = exp(-gaps);
        weights += own;
        weighted_gaps += own * gaps;
        logits[start + i] = bitcast<vec4u>(own);
    }
    let rise = min(tops.x - before.largest, WIDEST_GAP);
    let own_shrink = select(0.0, exp(-rise), lane == 0u);
    let sums = lane_sums(vec4f(sum4(weights), sum4(weighted_gaps), own_shrink, 0.0), thread);
    if !live { return; }
    let shrink = sums.z;
    if lane == 0u {
        let total = before.total * shrink + sums.x;
        let total_gaps = (before.total_gaps + rise * before.total) * shrink + sums.y;
        running[row] = Running(tops.x, winners.x, tops.y, winners.y, total, total_gaps, tops.z, 0.0);
    }
    for (var i = row * args.hidden + lane; i < (row + 1u) * args.hidden; i += LANES) {
        expected[i] = select(vec4f(), expected[i] * shrink, args.first > 0u);
    }
}
