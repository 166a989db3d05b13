// totals[slot] += x[0]: sums a scalar over the micro-batches of an update.

struct Args { slot: u32 }
var<storage, read> x: array<f32>;
var<storage, read_write> totals: array<f32>;

@compute @workgroup_size(1)
fn main() { totals[args.slot] += x[0]; }
