// The forward pass. Threads own columns of S, and read it with k and q. Keeps r for the gradient.

var<storage, read_write> y: array<vec4f>;
var<storage, read_write> residuals: array<vec4f>;
#if CACHED
var<storage, read_write> states: array<mat4x4f>;
#endif

const OWN = VALUE;
const WIDTH = KEY;
const REVERSE = false;
const FEEDBACK = true;
const VECTORS = 2u;
const READS = 2u;
const UPDATES = 1u;
const UPDATED = array(0u);

fn vector_quad(i: u32, row: u32, head: u32, quad: u32) -> vec4f {
    return qkv[select(key_at(row, head), query_at(row, head), i == 1u) + quad];
}

fn own_values(row: u32, head: u32, own: u32) -> array<vec4f, 2> {
    return array(qkv[value_at(row, head) + own], vec4f());
}

fn residual(g: Gates, values: array<vec4f, 2>, read: vec4f) -> vec4f {
    return values[0] - g.main.w * read;
}

fn update_factors(g: Gates, values: array<vec4f, 2>, read: vec4f) -> array<vec4f, 2> {
    return array(g.main.y * g.main.w * residual(g, values, read), vec4f());
}

fn write_results(
    row: u32, head: u32, own: u32, g: Gates, values: array<vec4f, 2>, reads: array<vec4f, 2>,
) {
    let r = residual(g, values, reads[0]);
    residuals[output_at(row, head) + own] = r;
    y[output_at(row, head) + own] = g.main.z * reads[1] + g.more.x * g.main.y * r;
}
