// Backwards again, now that du is known. Threads own rows of D (see value_gradients.wgsl), and read
// it with r, which gives what k owes to later tokens: future_dk = beta D r.

var<storage, read> dy: array<vec4f>;
var<storage, read> du: array<vec4f>;
var<storage, read> residuals: array<vec4f>;
var<storage, read_write> future_dk: array<vec4f>;

const OWN = KEY;
const WIDTH = VALUE;
const REVERSE = true;
const FEEDBACK = false;
const VECTORS = 3u;
const READS = 1u;
const UPDATES = 2u;
const UPDATED = array(1u, 2u);

fn vector_quad(i: u32, row: u32, head: u32, quad: u32) -> vec4f {
    let at = output_at(row, head) + quad;
    if i == 0u { return residuals[at]; }
    if i == 1u { return dy[at]; }
    return du[at];
}

fn own_values(row: u32, head: u32, own: u32) -> array<vec4f, 2> {
    return array(qkv[query_at(row, head) + own], qkv[key_at(row, head) + own]);
}

fn update_factors(g: Gates, values: array<vec4f, 2>, read: vec4f) -> array<vec4f, 2> {
    return array(g.main.z * values[0], -g.main.y * g.main.w * values[1]);
}

fn write_results(
    row: u32, head: u32, own: u32, g: Gates, values: array<vec4f, 2>, reads: array<vec4f, 2>,
) {
    future_dk[key_sum_at(row, head) + own] = g.main.y * reads[0];
}
