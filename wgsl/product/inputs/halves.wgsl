// to_halves.wgsl's results, for matrix.wgsl.

var<storage, read> halves: array<vec4u>;
var<storage, read> row_scales: array<f32>;
