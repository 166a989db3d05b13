// What the attention kernels share. A workgroup of 16 x 16 threads owns TILE rows of one head and
// walks the rows on the other side of the attention, TILE at a time, so no more than a TILE x TILE
// patch of scores ever exists. Thread (x, y) holds the patch's own rows 4y .. 4y + 3 against its
// other rows x, x + 16, x + 32, x + 48: a matrix with a column for each other row.
//
// The including kernel defines own_quad(side, row, d) and other_quad(side, row, d), which give
// quad d of a head's row; side 0 is q or k, and side 1 is dy or v. HEAD counts quads.

#include "attention/spans.wgsl"

const TILE = 64u;
const SLICE = 8u;
const SLICES = (HEAD + SLICE - 1u) / SLICE;
// The quads of an own row's result that one thread holds: x, x + 16, ...
const OUTPUTS = (HEAD + 15u) / 16u;
alias Outputs = array<mat4x4f, OUTPUTS>;

// In turn a slice of both sides' rows, and a patch.
var<workgroup> staged: array<vec4f, 2u * SLICE * TILE>;

// Rows first .. end - 1. Loads past the end repeat the last row, since memory there may hold NaN.
struct Range { first: u32, end: u32 }

fn row_of(range: Range, offset: u32) -> u32 { return min(range.first + offset, range.end - 1u); }

fn fetch_slice(side: u32, own: Range, other: Range, slice: u32, thread: u32) -> mat4x4f {
    let d = slice * SLICE + thread % SLICE;
    let row = thread / SLICE;
    if d >= HEAD { return mat4x4f(); }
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
        // Quad d of row r lies at d * TILE + (r ^ d), which spreads the stores over the banks.
        let at = thread % SLICE * TILE + ((thread / SLICE) ^ (thread % SLICE));
        workgroupBarrier();
        staged[at] = fetched[0];
        staged[at + 32u] = fetched[1];
        staged[at + SLICE * TILE] = fetched[2];
        staged[at + SLICE * TILE + 32u] = fetched[3];
        workgroupBarrier();
        fetched = fetch_slice(side, own, other, slice + 1u, thread);
        @unroll for (var d = 0u; d < SLICE; d++) {
            var own_rows: mat4x4f;
            @unroll for (var i = 0u; i < 4; i++) {
                own_rows[i] = staged[4u * (y ^ (d / 4u)) + (d * TILE + (i ^ (d % 4u)))];
            }
            let by_value = transpose(own_rows);
            @unroll for (var j = 0u; j < 4; j++) {
                let other_row = staged[(x ^ d) + ((SLICE + d) * TILE + 16u * j)];
                dots[j] = add_product(dots[j], by_value, other_row);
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
        staged[y * TILE + x + 16u * j] = weights[j];
    }
    workgroupBarrier();
    let batches = tiles(min(TILE, other.end - other.first), 8u);
    for (var batch = 0u; batch < batches; batch++) {
        @unroll for (var i = 0u; i < 8; i++) {
            let offset = batch % 8u * 8u + i;
            let own_weights = staged[y * TILE + offset];
            @unroll for (var c = 0u; c < OUTPUTS; c++) {
                let values = other_quad(side, row_of(other, offset), min(x + 16u * c, HEAD - 1u));
                (*sums)[c] = add_outer((*sums)[c], own_weights, values);
            }
        }
    }
}

// The spans of a thread's four own rows: column 0 holds their first keys, and so on.
fn own_spans(own: Range, thread: u32) -> array<vec4u, 4> {
    var columns: array<vec4u, 4>;
    @unroll for (var i = 0u; i < 4; i++) {
        let span = span_of(row_of(own, thread / 16u * 4u + i));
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
