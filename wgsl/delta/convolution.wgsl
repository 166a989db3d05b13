// y = silu(sum over j of kernel[channel, TAPS - 1 - j] * x[row - j]), a causal convolution of each
// channel that never reaches before position 0. With HISTORY, rows before the first come from a
// ring of TAPS rows, indexed by position. BACKWARD makes the gradient of x instead.
//
// A thread makes ROWS rows of one quad, so that it loads each input once. width counts quads.

#include "lib/math.wgsl"

struct Args { rows: u32, width: u32 }
var<storage, read> x: array<vec4f>;
var<storage, read> kernel: array<vec4f>;
var<storage, read> positions: array<u32>;
#if HISTORY
var<storage, read> history: array<vec4f>;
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
        if first + i >= REACH {
            inputs[i] = x[min(first + i - REACH, args.rows - 1u) * args.width + quad];
        } else {
            #if HISTORY
            inputs[i] = history[(positions[0] + first + i + 1u) % TAPS * args.width + quad];
            #endif
        }
    }

    var dx: array<vec4f, INPUTS>;
    @unroll for (var i = 0u; i < OUTPUTS; i++) {
        let row = first + i;
        if row < args.rows {
            let position = positions[row];
            var sum = vec4f();
            @unroll for (var j = 0u; j < TAPS; j++) {
                if j <= position { sum = fma(taps[j], inputs[i + REACH - j], sum); }
            }
            #if !BACKWARD
            y[row * args.width + quad] = sum * sigmoid(sum);
            #endif
            #if BACKWARD
            let d_sum = dy[row * args.width + quad] * silu_slope(sum);
            @unroll for (var j = 0u; j < TAPS; j++) {
                if j <= position { dx[i + REACH - j] += taps[j] * d_sum; }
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
