// total = x + y, over `count` values. A workgroup adds 1,024 of them.

struct Args { count: u32 }
var<storage, read> x: array<f32>;
var<storage, read> y: array<f32>;
var<storage, read_write> total: array<f32>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    @unroll for (var i = 0u; i < 4; i++) {
        let at = group.x * 1024u + i * 256u + thread;
        if at < args.count { total[at] = x[at] + y[at]; }
    }
}
