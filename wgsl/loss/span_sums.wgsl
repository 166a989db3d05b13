// y[i] = the sum of x from spans[i].x up to spans[i].y, with a thread for each of `count` spans.

struct Args { count: u32 }
var<storage, read> x: array<f32>;
var<storage, read> spans: array<vec2u>;
var<storage, read_write> y: array<f32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= args.count { return; }
    let span = spans[id.x];
    var sum = 0.0;
    for (var i = span.x; i < span.y; i++) { sum += x[i]; }
    y[id.x] = sum;
}
