// Stores one chunk of a key and of a value in this shard of the cache.

// A value too large for f16 becomes infinite, so that it ends in an error. Left alone, some drivers clamp it.
fn pack_pair(pair: vec2f) -> u32 {
    let fits = abs(pair) <= vec2f(65504.0);
    let infinities = select(vec2u(0x7c00u, 0x7c000000u), vec2u(), fits);
    return pack2x16float(select(vec2f(), pair, fits)) | infinities.x | infinities.y;
}

fn column_value(heads: Heads, row: u32, head: u32, column: u32) -> f32 {
    if column < HEAD_SIZE {
        return head_value(heads, row, head, column);
    }
    return 0.0;
}

fn pack_halves(heads: Heads, row: u32, head: u32, chunk: u32) -> vec4u {
    let factor = head_factor(heads, row, head);
    var words: vec4u;
    for (var word = 0u; word < 4u; word++) {
        let column = 8u * chunk + 2u * word;
        let pair = vec2f(column_value(heads, row, head, column), column_value(heads, row, head, column + 1u));
        words[word] = pack_pair(pair * factor);
    }
    return words;
}

// Two words of bytes, then the scale of their group.
fn pack_bytes(heads: Heads, row: u32, head: u32, chunk: u32) -> vec3u {
    // Compared as integers, NaN is the largest, so it reaches the scale and then the result.
    var largest = 0u;
    for (var column = 0u; column < 32u; column++) {
        largest = max(largest, bitcast<u32>(column_value(heads, row, head, chunk / 4u * 32u + column)) & 0x7fffffffu);
    }
    let scale = bitcast<f32>(largest) / 127.0;
    var words = vec3u(0u, 0u, bitcast<u32>(scale * head_factor(heads, row, head)));
    for (var column = 0u; column < 8u; column++) {
        let quant = round(column_value(heads, row, head, 8u * chunk + column) / max(scale, 1e-30));
        words[column / 4u] |= (u32(i32(quant)) & 0xffu) << (column % 4u * 8u);
    }
    return words;
}

// `id` is a chunk among those of all the heads, and a row. attention.wgsl calls this too.
fn store_chunk(id: vec2u) {
    let chunk = id.x % CHUNKS;
    if id.x / CHUNKS >= p.cache_heads {
        return;
    }
    let span = span_of_row(id.y);
    let position = span.start + id.y - span.first_row;
    let slot = cache_slot(page_of(page_table(span, p.group), position), id.x / CHUNKS, position);
    let head = p.first_head + id.x / CHUNKS;
    if KEY_BYTES {
        let words = pack_bytes(p.key, id.y, head, chunk);
        keys[key_unit(slot, chunk)][chunk % 2u * 2u] = words.x;
        keys[key_unit(slot, chunk)][chunk % 2u * 2u + 1u] = words.y;
        if chunk % 4u == 0u {
            let at = scale_word(slot, chunk);
            keys[at / 4u][at % 4u] = words.z;
        }
    } else {
        let words = pack_halves(p.key, id.y, head, chunk);
        for (var word = 0u; word < 4u; word++) { // unroll
            keys[key_unit(slot, chunk)][word] = words[word];
        }
    }
    if VALUE_BYTES {
        let words = pack_bytes(p.value, id.y, head, chunk);
        values[value_unit(slot, chunk)][chunk % 2u * 2u] = words.x;
        values[value_unit(slot, chunk)][chunk % 2u * 2u + 1u] = words.y;
        if chunk % 4u == 0u {
            let at = scale_word(slot, chunk);
            values[at / 4u][at % 4u] = words.z;
        }
    } else {
        let words = pack_halves(p.value, id.y, head, chunk);
        for (var word = 0u; word < 4u; word++) { // unroll
            values[value_unit(slot, chunk)][word] = words[word];
        }
    }
}

// as a kernel of its own

fn operand_value(operand: u32, index: u32) -> f32 {
    if operand == 0u {
        return key_input[index];
    }
    return value_input[index];
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    store_chunk(id.xy);
}
