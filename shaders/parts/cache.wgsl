// A shard of a KV cache, in chunks of 8 f16 values. Neighbouring invocations read neighbouring positions
// of a key and neighbouring chunks of a value, so each is stored that way.

const CHUNKS = (HEAD_SIZE + 7u) / 8u;

// The next chunk is `PAGE` further.
fn key_index(page: u32, head: u32, position: u32) -> u32 {
    return (page * p.cache_heads + head) * CHUNKS * PAGE + position % PAGE;
}

// The next chunk is the next element.
fn value_index(page: u32, head: u32, position: u32) -> u32 {
    return ((page * p.cache_heads + head) * PAGE + position % PAGE) * CHUNKS;
}
