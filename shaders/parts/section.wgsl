// The rows of a shard that share a format. Code for one format finds its own at `p.sections[SECTION]`.

struct Section {
    // Of the stacked matrices.
    first_row: u32,
    rows: u32,
    // Where its planes start in the shard: in vec4s, and in words.
    quads_start: u32,
    narrow_start: u32,
}
