// A product's x as it lies in memory. The other files here work x out from what it was made of.
//
// Quad i of the row that begins at `start` is input_quad times that row's scale. input_scales gives
// four rows' scales, from each lane's sums of input_squares. Every thread must call it.

var<storage, read> x: array<vec4f>;

fn input_quad(start: u32, i: u32) -> vec4f { return x[start + i]; }

fn input_squares(start: u32, i: u32) -> f32 { return 0.0; }

fn input_scales(squares: vec4f, thread: u32) -> vec4f { return vec4f(1.0); }
