// tokens = given, or where that is 0xFFFFFFFF the token that the last step drew for the position.

struct Args { rows: u32 }
var<storage, read> given: array<u32>;
var<storage, read> drawn: array<u32>;
var<storage, read_write> tokens: array<u32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < args.rows { tokens[id.x] = select(given[id.x], drawn[id.x], given[id.x] == 0xFFFFFFFFu); }
}
