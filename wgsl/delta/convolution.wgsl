// y = silu(sum over j of kernel[channel, TAPS - 1 - j] * x[row - j]), a causal convolution of each
// channel that never reaches before position 0. BACKWARD makes the gradient of x instead.
//
// places[row] = (_, slot, rows of its sequence before it in x, position). With HISTORY, earlier rows
// come from a ring of TAPS rows for each slot, indexed by position. If every sequence has a single
// row, there is a free place in the ring for it, and REMEMBER stores it there.
//
// A thread makes ROWS rows of one quad, so that it loads each input once. width counts quads.

#include "lib/math.wgsl"

struct Args { rows: u32, width: u32 }
var<storage, read> x: array<vec4f>;
var<storage, read> kernel: array<vec4f>;
var<storage, read> places: array<vec4u>;
#if HISTORY
var<storage, read_write> history: array<vec4f>;
#endif
#if BACKWARD
var<storage, read> dy: array<vec4f>;
#endif
var<storage, read_write> y: array<vec4f>;

const REACH = TAPS - 1u;
// The gradient of a row gathers from the outputs of the REACH rows after it.
#if BACKWARD
const OUTPUTS = ROWS + REACH;
#endif
#if !BACKWARD
const OUTPUTS = ROWS;
#endif
const INPUTS = OUTPUTS + REACH;

fn ring_at(place: vec4u, back: u32) -> u32 {
    return (place.y * TAPS + (place.w - back) % TAPS) * args.width;
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let quad = id.x;
    let first = id.y * ROWS;
    if quad >= args.width { return; }

    // taps[j] weighs the row j before.
    var taps: array<vec4f, TAPS>;
    @unroll for (var j = 0u; j < TAPS; j++) {
        @unroll for (var c = 0u; c < 4; c++) {
            const AT = c * TAPS + REACH - j;
            taps[j][c] = kernel[quad * TAPS + AT / 4u][AT % 4u];
        }
    }
    // inputs[i] is row first + i - REACH.
    var inputs: array<vec4f, INPUTS>;
    @unroll for (var i = 0u; i < INPUTS; i++) {
        inputs[i] = x[min(max(first + i, REACH) - REACH, args.rows - 1u) * args.width + quad];
    }

    var dx: array<vec4f, INPUTS>;
    @unroll for (var i = 0u; i < OUTPUTS; i++) {
        let row = first + i;
        if row < args.rows {
            let place = places[row];
            var sum = vec4f();
            @unroll for (var j = 0u; j < TAPS; j++) {
                if j <= place.z {
                    sum = fma(taps[j], inputs[i + REACH - j], sum);
                } else if j <= place.w {
                    #if HISTORY
                    sum = fma(taps[j], history[ring_at(place, j) + quad], sum);
                    #endif
                }
            }
            #if REMEMBER
            history[ring_at(place, 0u) + quad] = inputs[i + REACH];
            #endif
            #if !BACKWARD
            y[row * args.width + quad] = sum * sigmoid(sum);
            #endif
            #if BACKWARD
            let d_sum = dy[row * args.width + quad] * silu_slope(sum);
            @unroll for (var j = 0u; j < TAPS; j++) {
                if j <= place.z { dx[i + REACH - j] += taps[j] * d_sum; }
            }
            #endif
        }
    }
    #if BACKWARD
    @unroll for (var i = 0u; i < ROWS; i++) {
        if first + i < args.rows { y[(first + i) * args.width + quad] = dx[i + REACH]; }
    }
    #endif
}
