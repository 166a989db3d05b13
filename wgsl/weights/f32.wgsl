// A weight format binds `weights` and gives them a quad (four values in a row) at a time.
// Fetching is apart from unpacking, so that a product can work while its next loads are in flight.

var<storage, read> weights: array<vec4f>;
alias Packed = vec4f;

fn fetch_weights(quad: u32) -> Packed { return weights[quad]; }
fn unpack_weights(packed: Packed) -> vec4f { return packed; }
