// Backwards, with D the gradient of S. Threads own columns of D, and read it with k:
//
//   du = D^T k + (k . q) dy       D = D + q dy^T - beta k du^T       (u = beta r, so dv = beta du)

var<storage, read> dy: array<vec4f>;
var<storage, read_write> du: array<vec4f>;

const OWN = VALUE;
const WIDTH = KEY;
const REVERSE = true;
const FEEDBACK = true;
const VECTORS = 2u;
const READS = 1u;
const UPDATES = 2u;
const UPDATED = array(0u, 1u);

fn vector_quad(i: u32, row: u32, head: u32, quad: u32) -> vec4f {
    return qkv[select(key_at(row, head), query_at(row, head), i == 1u) + quad];
}

fn own_values(row: u32, head: u32, own: u32) -> array<vec4f, 2> {
    return array(dy[output_at(row, head) + own], vec4f());
}

fn written_gradient(g: Gates, values: array<vec4f, 2>, read: vec4f) -> vec4f {
    return g.main.w * read + g.more.x * values[0];
}

fn update_factors(g: Gates, values: array<vec4f, 2>, read: vec4f) -> array<vec4f, 2> {
    return array(-g.main.y * g.main.w * written_gradient(g, values, read), g.main.z * values[0]);
}

fn write_results(
    row: u32, head: u32, own: u32, g: Gates, values: array<vec4f, 2>, reads: array<vec4f, 2>,
) {
    du[output_at(row, head) + own] = written_gradient(g, values, reads[0]);
}
