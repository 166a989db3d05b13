// LANES neighbouring threads of a workgroup of THREADS share a row. LANES is a power of two.
// With one lane there is no barrier at all, which is what software adapters want.
// Every thread must call these, so kernels clamp their row instead of returning early.

#if SHARED_ROWS
var<workgroup> lane_values: array<f32, THREADS>;

// Two rounds: groups of RUN lanes, then the groups.
const RUN = min(LANES, 8u);

fn combine(a: f32, b: f32, largest: bool) -> f32 { return select(a + b, max(a, b), largest); }

fn across_lanes(value: f32, thread: u32, largest: bool) -> f32 {
    lane_values[thread] = value;
    workgroupBarrier();
    if thread % RUN == 0u {
        var run = value;
        for (var i = 1u; i < RUN; i++) { run = combine(run, lane_values[thread + i], largest); }
        lane_values[thread] = run;
    }
    workgroupBarrier();
    let first = thread / LANES * LANES;
    var all_lanes = lane_values[first];
    for (var i = RUN; i < LANES; i += RUN) {
        all_lanes = combine(all_lanes, lane_values[first + i], largest);
    }
    workgroupBarrier();
    return all_lanes;
}
#endif
#if !SHARED_ROWS
fn across_lanes(value: f32, thread: u32, largest: bool) -> f32 { return value; }
#endif

fn lane_sum(value: f32, thread: u32) -> f32 { return across_lanes(value, thread, false); }
fn lane_max(value: f32, thread: u32) -> f32 { return across_lanes(value, thread, true); }

fn lane_row(group: u32, thread: u32) -> u32 { return group * (THREADS / LANES) + thread / LANES; }
