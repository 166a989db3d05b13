// Forwards again, now that r is known. Threads own rows of S, and read it with dy and du, which
// gives what q and k owe to earlier tokens: past_dq = S dy, and past_dk = -beta S du.

var<storage, read> dy: array<vec4f>;
var<storage, read> du: array<vec4f>;
var<storage, read> residuals: array<vec4f>;
var<storage, read_write> past_dq: array<vec4f>;
var<storage, read_write> past_dk: array<vec4f>;

const OWN = KEY;
const WIDTH = VALUE;
const REVERSE = false;
const FEEDBACK = false;
const VECTORS = 3u;
const READS = 2u;
const UPDATES = 1u;
const UPDATED = array(2u);

fn vector_quad(i: u32, row: u32, head: u32, quad: u32) -> vec4f {
    let at = output_at(row, head) + quad;
    if i == 0u { return dy[at]; }
    if i == 1u { return du[at]; }
    return residuals[at];
}

fn own_values(row: u32, head: u32, own: u32) -> array<vec4f, 2> {
    return array(qkv[key_at(row, head) + own], vec4f());
}

fn update_factors(g: Gates, values: array<vec4f, 2>, read: vec4f) -> array<vec4f, 2> {
    return array(g.main.y * g.main.w * values[0], vec4f());
}

fn write_results(
    row: u32, head: u32, own: u32, g: Gates, values: array<vec4f, 2>, reads: array<vec4f, 2>,
) {
    past_dq[key_sum_at(row, head) + own] = reads[0];
    past_dk[key_sum_at(row, head) + own] = -g.main.y * reads[1];
}
