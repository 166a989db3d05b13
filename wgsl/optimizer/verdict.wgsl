// What clip.wgsl decides for an update, and adamw.wgsl follows. `halted` stays set until the host
// clears it, so that updates queued behind a failed one change nothing either.
struct Verdict { norm: f32, clip: f32, halted: u32, unused: u32 }
