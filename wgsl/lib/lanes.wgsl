// LANES neighbouring threads of a workgroup of THREADS share a row. LANES is a power of two.
// Every thread must call these, so kernels clamp their row instead of returning early.
//
// Lanes first meet in runs of RUN: by subgroup shuffles if SHUFFLES is their count, else through
// workgroup memory. With a single lane, or a single shuffled run, there is no barrier at all.

fn combine(a: vec4f, b: vec4f, largest: bool) -> vec4f {
    return select(a + b, max(a, b), largest);
}

#if BARRIERS
var<workgroup> lane_values: array<vec4f, THREADS>;
#endif

fn across_lanes(value: vec4f, thread: u32, largest: bool) -> vec4f {
    var run = value;
    @unroll for (var i = 0u; i < SHUFFLES; i++) {
        run = combine(run, subgroupShuffleXor(run, 1u << i), largest);
    }
    #if BARRIERS
    lane_values[thread] = run;
    workgroupBarrier();
    if SHUFFLES == 0u {
        if thread % RUN == 0u {
            for (var i = 1u; i < RUN; i++) { run = combine(run, lane_values[thread + i], largest); }
            lane_values[thread] = run;
        }
        workgroupBarrier();
    }
    let first = thread / LANES * LANES;
    run = lane_values[first];
    for (var i = RUN; i < LANES; i += RUN) { run = combine(run, lane_values[first + i], largest); }
    workgroupBarrier();
    #endif
    return run;
}

fn lane_sums(values: vec4f, thread: u32) -> vec4f { return across_lanes(values, thread, false); }
fn lane_sum(value: f32, thread: u32) -> f32 { return lane_sums(vec4f(value), thread).x; }
fn lane_max(value: f32, thread: u32) -> f32 { return across_lanes(vec4f(value), thread, true).x; }

fn lane_row(group: u32, thread: u32) -> u32 { return group * (THREADS / LANES) + thread / LANES; }
