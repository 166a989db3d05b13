// spans[row] = (first key, end of keys, first query, end of queries) that the row meets. None of
// the four decreases with the row. Causality and packing are both just spans.

#include "lib/math.wgsl"

var<storage, read> spans: array<vec4u>;

// Narrowed so that a query sees its last `args.window` keys at most.
fn span_of(row: u32) -> vec4u {
    let span = spans[row];
    let keys = min(span.y - span.x, args.window);
    let queries = min(span.w - span.z, args.window);
    return vec4u(span.y - keys, span.y, span.z, span.z + queries);
}
