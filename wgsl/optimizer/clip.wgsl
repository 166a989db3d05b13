// The gradient's norm, the factor that clips it to `max_norm` (0: no clipping), and whether it
// and the loss are finite. One workgroup.

#include "lib/lanes.wgsl"
#include "optimizer/verdict.wgsl"

struct Args { count: u32, max_norm: f32 }
var<storage, read> squares: array<u32>;
var<storage, read> totals: array<u32>;
var<storage, read_write> verdict: Verdict;

// By the bits, because a compiler may assume that floats are finite.
fn is_broken(bits: u32) -> bool { return (bits & 0x7f800000u) == 0x7f800000u; }

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    var sum = 0.0;
    var broken = is_broken(totals[0]);
    for (var i = thread; i < args.count; i += THREADS) {
        sum += bitcast<f32>(squares[i]);
        broken |= is_broken(squares[i]);
    }
    sum = lane_sum(sum, thread);
    let any_broken = lane_max(f32(broken), thread) > 0.0 || is_broken(bitcast<u32>(sum));
    if thread > 0u { return; }
    verdict.norm = sqrt(sum);
    // The 1e-6 is torch.nn.utils.clip_grad_norm_'s.
    verdict.clip = select(1.0, min(1.0, args.max_norm / (sqrt(sum) + 1e-6)), args.max_norm > 0.0);
    verdict.halted |= u32(any_broken);
}
