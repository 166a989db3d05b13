// For blocks of an odd number of 16-bit halfwords, so that every other block starts inside a word.
// `at` counts halfwords from the start of the weights.

#include "weights/lib/levels.wgsl"

var<storage, read> weights: array<u32>;

fn fetch_halfword(at: u32) -> u32 { return weights[at / 2u]; }

// The fetched halfword, in the upper 16 bits.
fn raised(word: u32, at: u32) -> u32 { return word << (16u - at % 2u * 16u); }

// The words that hold four bytes: the same word twice if they are aligned.
fn fetch_bytes(at: u32) -> vec2u { return vec2u(weights[at / 2u], weights[(at + 1u) / 2u]); }

fn joined(words: vec2u, at: u32) -> u32 {
    let shift = at % 2u * 16u;
    return (words.x >> shift) | (words.y << shift);
}
