// What the tiled attention kernels share. A workgroup of 16 x 16 threads owns TILE rows of one head
// and walks the rows on the other side of the attention, TILE at a time, so no more than a
// TILE x TILE patch of scores ever exists. Thread (x, y) holds the patch's own rows y + 16 i against
// its other rows x + 16 j: a matrix with a column for each j.
//
// The including kernel defines own_quad(side, row, d) and other_quad(side, row, d), which give
// quad d of a head's row; side 0 is q or k, and side 1 is dy or v.

const TILE = 64u;
const SLICE = 8u;
const SLICES = (HEAD + SLICE - 1u) / SLICE;
// The quads of an own row's result that one thread holds: x, x + 16, ...
const OUTPUTS = (HEAD + 15u) / 16u;
alias Outputs = array<mat4x4f, OUTPUTS>;

// In turn a slice of both sides' rows, and a patch. Only one index of a read ever varies, which
// spares it the bounds check that a sum of offsets would get.
var<workgroup> staged: array<array<array<vec4f, 16>, 4>, 16>;

// Rows first .. end - 1. Loads past the end repeat the last row, since memory there may hold NaN.
struct Range { first: u32, end: u32 }

fn row_of(range: Range, offset: u32) -> u32 { return min(range.first + offset, range.end - 1u); }

fn fetch_slice(side: u32, own: Range, other: Range, slice: u32, thread: u32) -> mat4x4f {
    let d = min(slice * SLICE + thread % SLICE, HEAD - 1u);
    let row = thread / SLICE;
    return mat4x4f(
        own_quad(side, row_of(own, row), d), own_quad(side, row_of(own, row + 32u), d),
        other_quad(side, row_of(other, row), d), other_quad(side, row_of(other, row + 32u), d));
}

// The dot products of own rows with other rows.
fn dot_patch(side: u32, own: Range, other: Range, thread: u32) -> mat4x4f {
    let x = thread % 16u;
    let y = thread / 16u;
    var dots = mat4x4f();
    var fetched = fetch_slice(side, own, other, 0u, thread);
    for (var slice = 0u; slice < SLICES; slice++) {
        // Quad d of row r lies at [d][r / 16][r % 16 ^ d], which spreads the stores over the banks.
        let quad = thread % SLICE;
        let sixteen = thread / SLICE / 16u;
        let place = (thread / SLICE % 16u) ^ quad;
        if HEAD % SLICE != 0u && slice * SLICE + quad >= HEAD { fetched = mat4x4f(); }
        workgroupBarrier();
        @unroll for (var i = 0u; i < 4; i++) {
            staged[i / 2u * SLICE + quad][i % 2u * 2u + sixteen][place] = fetched[i];
        }
        workgroupBarrier();
        fetched = fetch_slice(side, own, other, slice + 1u, thread);
        @unroll for (var d = 0u; d < SLICE; d++) {
            let by_value = transpose(mat4x4f(
                staged[d][0][y ^ d], staged[d][1][y ^ d], staged[d][2][y ^ d], staged[d][3][y ^ d]));
            @unroll for (var j = 0u; j < 4; j++) {
                dots[j] = add_product(dots[j], by_value, staged[SLICE + d][j][x ^ d]);
            }
        }
    }
    return dots;
}

// sums[own row] += the patch's weights times the other rows of a side.
fn add_weighted_rows(
    sums: ptr<function, Outputs>, weights: mat4x4f, side: u32, other: Range, thread: u32,
) {
    let x = thread % 16u;
    let y = thread / 16u;
    workgroupBarrier();
    @unroll for (var j = 0u; j < 4; j++) {
        staged[y][j][x ^ (y % 2u)] = weights[j];
    }
    workgroupBarrier();
    let batches = tiles(min(TILE, other.end - other.first), 16u);
    for (var j = 0u; j < batches; j++) {
        @unroll for (var i = 0u; i < 16; i++) {
            let own_weights = staged[y][j][i ^ (y % 2u)];
            let row = row_of(other, 16u * j + i);
            @unroll for (var c = 0u; c < OUTPUTS; c++) {
                let values = other_quad(side, row, min(x + 16u * c, HEAD - 1u));
                (*sums)[c] = add_outer((*sums)[c], own_weights, values);
            }
        }
    }
}

fn own_offset(thread: u32, i: u32) -> u32 { return thread / 16u + 16u * i; }

// The spans of a thread's four own rows: column 0 holds their first keys, and so on.
fn own_spans(own: Range, thread: u32) -> array<vec4u, 4> {
    var columns: array<vec4u, 4>;
    @unroll for (var i = 0u; i < 4; i++) {
        let span = span_of(row_of(own, own_offset(thread, i)));
        @unroll for (var c = 0u; c < 4; c++) {
            columns[c][i] = span[c];
        }
    }
    return columns;
}

// Which of the four own rows meet this other row.
fn meets(row: u32, firsts: vec4u, ends: vec4u) -> vec4<bool> {
    return vec4u(row) - firsts < ends - firsts;
}
