// partners[i][thread] is the thread that a shuffle across bit i reads, for gpu/subgroups.py.

var<storage, read_write> partners: array<array<u32, THREADS>, SHUFFLES>;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    @unroll for (var i = 0u; i < SHUFFLES; i++) {
        partners[i][thread] = subgroupShuffleXor(thread, 1u << i);
    }
}
