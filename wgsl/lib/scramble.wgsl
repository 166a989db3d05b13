// MurmurHash3's finaliser: each input bit flips each output bit about half the time.
fn scramble(value: vec4u) -> vec4u {
    var bits = (value ^ (value >> vec4u(16u))) * 0x85ebca6bu;
    bits = (bits ^ (bits >> vec4u(13u))) * 0xc2b2ae35u;
    return bits ^ (bits >> vec4u(16u));
}
