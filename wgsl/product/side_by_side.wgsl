// In place of operands.wgsl, for narrow.wgsl: up to four layers that read the same x, in one
// dispatch. Their weights lie in one buffer and their lifts in another, each from its own first
// quad; their shares of low_rank, and their workgroups, follow one another.

#include "lib/math.wgsl"
#include "product/inputs/{INPUT}.wgsl"
#include "weights/{FORMAT}.wgsl"

struct Args {
    rows: u32, depth: u32, low_rank_first: u32, low_rank_step: u32, eps: f32, offset: f32,
    columns0: u32, rank0: u32, weights0: u32, lift0: u32,
    columns1: u32, rank1: u32, weights1: u32, lift1: u32,
    columns2: u32, rank2: u32, weights2: u32, lift2: u32,
    columns3: u32, rank3: u32, weights3: u32, lift3: u32,
}
#if LOW_RANK
var<storage, read> low_rank: array<vec4f>;
var<storage, read> lift: array<vec4f>;
#endif
var<storage, read_write> y0: array<vec4f>;
var<storage, read_write> y1: array<vec4f>;
#if THIRD
var<storage, read_write> y2: array<vec4f>;
#endif
#if FOURTH
var<storage, read_write> y3: array<vec4f>;
#endif

struct Chosen { index: u32, columns: u32, low_rank_first: u32, lift_first: u32 }
var<private> chosen: Chosen;

fn choose_layer(group: u32, quads_a_group: u32) -> Layer {
    let columns = vec4u(args.columns0, args.columns1, args.columns2, args.columns3);
    let ranks = vec4u(args.rank0, args.rank1, args.rank2, args.rank3);
    let weights_first = vec4u(args.weights0, args.weights1, args.weights2, args.weights3);
    let lifts_first = vec4u(args.lift0, args.lift1, args.lift2, args.lift3);
    var layer = Layer(group, columns.x, ranks.x, weights_first.x);
    chosen = Chosen(0u, columns.x, args.low_rank_first, lifts_first.x);
    @unroll for (var before = 0u; before < 3; before++) {
        const I = before + 1u;
        let groups = tiles(layer.columns, quads_a_group);
        if layer.group >= groups {
            chosen = Chosen(I, columns[I], chosen.low_rank_first + layer.rank, lifts_first[I]);
            layer = Layer(layer.group - groups, columns[I], ranks[I], weights_first[I]);
        }
    }
    return layer;
}

#if LOW_RANK
fn low_rank_quad(row: u32, r: u32) -> vec4f {
    return low_rank[min(row, args.rows - 1u) * args.low_rank_step + chosen.low_rank_first + r];
}

fn lift_block(r: u32, n: u32) -> mat4x4f {
    let step = chosen.columns;
    let at = chosen.lift_first + 4u * r * step + n;
    return mat4x4f(lift[at], lift[at + step], lift[at + 2u * step], lift[at + 3u * step]);
}
#endif

fn store(row: u32, n: u32, sum: vec4f) {
    if row >= args.rows || n >= chosen.columns { return; }
    let at = row * chosen.columns + n;
    if chosen.index == 0u { y0[at] = sum; }
    if chosen.index == 1u { y1[at] = sum; }
    #if THIRD
    if chosen.index == 2u { y2[at] = sum; }
    #endif
    #if FOURTH
    if chosen.index == 3u { y3[at] = sum; }
    #endif
}
