// What is known of one position's distribution from the part of the vocabulary seen so far.
// With z = logit / temperature, a token's gap is largest - z, and its weight is exp(-gap).
// Token ids are held as f32, which is exact below 2^24, so that lanes can take their minimum.
struct Running {
    largest: f32,
    likeliest: f32,
    largest_noisy: f32,
    drawn: f32,
    total: f32,  // of the weights
    total_gaps: f32,  // of weight * gap
    broken: f32,  // 1 if a logit was NaN or infinite
    unused: f32,
}
