// Sorts the `count` pairs of a token and an expert into tiles of TILE slots, each for one expert.
// One workgroup does it all. The order among an expert's pairs is left to chance, and changes no
// result: a product's rows do not depend on each other.
//
//   chosen [count]: each pair's expert     pairs [tiles * TILE]: the pair in each slot that is used
//   owners [tiles]: (the tile's expert, its slots in use)

#include "lib/math.wgsl"

struct Args { count: u32, tiles: u32 }
var<storage, read> chosen: array<u32>;
var<storage, read_write> owners: array<vec2u>;
var<storage, read_write> pairs: array<u32>;

const THREADS = 256u;

var<workgroup> loads: array<atomic<u32>, EXPERTS>;
var<workgroup> next_slots: array<atomic<u32>, EXPERTS>;

fn tiles_before(expert: u32) -> u32 {
    var total = 0u;
    for (var i = 0u; i < expert; i++) { total += tiles(atomicLoad(&loads[i]), TILE); }
    return total;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    for (var expert = thread; expert < EXPERTS; expert += THREADS) { atomicStore(&loads[expert], 0u); }
    workgroupBarrier();
    for (var pair = thread; pair < args.count; pair += THREADS) { atomicAdd(&loads[chosen[pair]], 1u); }
    workgroupBarrier();

    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        let first = tiles_before(expert);
        let load = atomicLoad(&loads[expert]);
        atomicStore(&next_slots[expert], first * TILE);
        for (var i = 0u; i < tiles(load, TILE); i++) {
            owners[first + i] = vec2u(expert, min(load - i * TILE, TILE));
        }
    }
    for (var spare = tiles_before(EXPERTS) + thread; spare < args.tiles; spare += THREADS) {
        owners[spare] = vec2u();
    }
    workgroupBarrier();

    for (var pair = thread; pair < args.count; pair += THREADS) {
        pairs[atomicAdd(&next_slots[chosen[pair]], 1u)] = pair;
    }
}
