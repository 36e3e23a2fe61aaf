// Stores one chunk of a key and of a value in this shard of the cache.

fn operand_value(operand: u32, index: u32) -> f32 {
    if operand == 0u {
        return key_input[index];
    }
    return value_input[index];
}

// A value too large for f16 becomes infinite, so that it ends in an error. Left alone, some drivers clamp it.
fn pack_pair(pair: vec2f) -> u32 {
    let fits = abs(pair) <= vec2f(65504.0);
    let infinities = select(vec2u(0x7c00u, 0x7c000000u), vec2u(), fits);
    return pack2x16float(select(vec2f(), pair, fits)) | infinities.x | infinities.y;
}

fn pack_chunk(heads: Heads, row: u32, head: u32, chunk: u32) -> vec4u {
    let factor = head_factor(heads, row, head);
    var words: vec4u;
    for (var word = 0u; word < 4u; word++) {
        let column = 8u * chunk + 2u * word;
        var pair = vec2f();
        if column < HEAD_SIZE {
            pair.x = head_value(heads, row, head, column);
        }
        if column + 1u < HEAD_SIZE {
            pair.y = head_value(heads, row, head, column + 1u);
        }
        words[word] = pack_pair(pair * factor);
    }
    return words;
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let head = id.x / CHUNKS;
    let chunk = id.x % CHUNKS;
    if head >= p.cache_heads {
        return;
    }
    let span = span_of_row(id.y);
    let position = span.start + id.y - span.first_row;
    let page = page_of(page_table(span, p.group), position);
    keys[key_index(page, head, position) + chunk * PAGE] = pack_chunk(p.key, id.y, p.first_head + head, chunk);
    values[value_index(page, head, position) + chunk] = pack_chunk(p.value, id.y, p.first_head + head, chunk);
}
