// What every attention kernel reads. HEAD counts the quads of a head.
//
//   q [rows, heads * HEAD]     k, v [keys, kv_heads * HEAD], perhaps a packed cache

#include "attention/spans.wgsl"
#include "cache/{KEY_TYPE}.wgsl" as k
#include "cache/{VALUE_TYPE}.wgsl" as v

struct Args { rows: u32, heads: u32, kv_heads: u32, window: u32, scale: f32 }
var<storage, read> q: array<vec4f>;

var<private> head: u32;
var<private> kv_head: u32;

fn choose_head(index: u32) {
    head = index;
    kv_head = index / (args.heads / args.kv_heads);
}

// Of a row of this head, in q and in every tensor shaped like it.
fn query_at(row: u32) -> u32 { return (row * args.heads + head) * HEAD; }

// Side 0 is the key, and side 1 the value.
fn key_quad(side: u32, row: u32, d: u32) -> vec4f {
    if side == 0u { return load_k(row * args.kv_heads + kv_head, d); }
    return load_v(row * args.kv_heads + kv_head, d);
}
