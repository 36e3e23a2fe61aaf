// The layout of a shard of a KV cache, in units of 16 bytes. A sheet is one head's part of a page. Neighbouring
// invocations read neighbouring positions of a key and neighbouring columns of a value, so each is stored that way.
//
// A unit holds 8 f16 values or 16 bytes. After a sheet's bytes come its scales, by group and then position.

const KEY_BYTES = {{ KEY_BYTES | lower }};
const VALUE_BYTES = {{ VALUE_BYTES | lower }};
const VALUE_SIZE = {{ VALUE_SIZE }}u;
// Of a key, whose size is `HEAD_SIZE`, and of a value.
const CHUNKS = (HEAD_SIZE + 7u) / 8u;
const GROUPS = (HEAD_SIZE + 31u) / 32u;
const VALUE_CHUNKS = (VALUE_SIZE + 7u) / 8u;
const VALUE_GROUPS = (VALUE_SIZE + 31u) / 32u;

fn cache_slot(page: u32, head: u32, position: u32) -> u32 {
    return (page * p.cache_heads + head) * PAGE + position % PAGE;
}

fn sheet_start(slot: u32, bytes: bool, chunks: u32, groups: u32) -> u32 {
    return slot / PAGE * select(chunks * PAGE, groups * (2u * PAGE + PAGE / 4u), bytes);
}

// The unit that holds a chunk of 8 columns.
fn key_unit(slot: u32, chunk: u32) -> u32 {
    return sheet_start(slot, KEY_BYTES, CHUNKS, GROUPS) + select(chunk, chunk / 2u, KEY_BYTES) * PAGE + slot % PAGE;
}

fn value_unit(slot: u32, chunk: u32) -> u32 {
    let position = slot % PAGE;
    let in_sheet = select(position * VALUE_CHUNKS + chunk, position * 2u * VALUE_GROUPS + chunk / 2u, VALUE_BYTES);
    return sheet_start(slot, VALUE_BYTES, VALUE_CHUNKS, VALUE_GROUPS) + in_sheet;
}

// In words, not units, for heads of so many groups.
fn scale_word(slot: u32, chunk: u32, groups: u32) -> u32 {
    return 4u * (sheet_start(slot, true, 0u, groups) + 2u * groups * PAGE) + chunk / 4u * PAGE + slot % PAGE;
}
