// Builds each request's tree of maxima, for select.wgsl to descend. A workgroup covers a group of
// 1,024 logits: 4 branches of 16 twigs of 16 logits, with a thread for each twig.
//
//   tree [requests, 68 * groups]: the largest key of every twig, then of every branch
//   masses [requests, 4 * groups]: a branch's sum of `weights_below` its largest, when reporting
//
// width is counted in quads.

#include "sampling/common.wgsl"

struct Args { width: u32, vocab: u32, groups: u32, reporting: u32 }
var<storage, read> requests: array<Request>;
var<storage, read> logits: array<vec4u>;
var<storage, read_write> tree: array<u32>;
var<storage, read_write> masses: array<vec2f>;

var<workgroup> twig_keys: array<u32, 64>;
var<workgroup> twig_masses: array<vec2f, 64>;

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let request = requests[group.y];
    let twig = 64u * group.x + thread;
    let start = 68u * args.groups * group.y;

    var keys: array<vec4u, 4>;
    @unroll for (var i = 0u; i < 4; i++) {
        let quad = 4u * twig + i;
        keys[i] = keys_of(logits[request.row * args.width + min(quad, args.width - 1u)], quad, args.vocab);
    }
    let twig_key = largest_key(max(max(keys[0], keys[1]), max(keys[2], keys[3])));
    tree[start + twig] = twig_key;
    twig_keys[thread] = twig_key;
    if args.reporting != 0u {
        var mass = vec2f();
        @unroll for (var i = 0u; i < 4; i++) {
            for (var j = 0u; j < 4u; j++) { mass += weights_below(twig_key, keys[i][j], request.temperature); }
        }
        twig_masses[thread] = mass;
    }
    workgroupBarrier();

    if thread >= 4u { return; }
    let branch = 4u * group.x + thread;
    var branch_key = 0u;
    for (var i = 0u; i < 16u; i++) { branch_key = max(branch_key, twig_keys[16u * thread + i]); }
    tree[start + 64u * args.groups + branch] = branch_key;
    if args.reporting != 0u {
        var mass = vec2f();
        for (var i = 16u * thread; i < 16u * thread + 16u; i++) {
            mass += twig_masses[i] * weights_below(branch_key, twig_keys[i], request.temperature);
        }
        masses[4u * args.groups * group.y + branch] = mass;
    }
}
