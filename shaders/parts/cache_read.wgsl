// Reads a chunk of 8 keys or values. A unit is a vector, or an array where the kernel also writes.

fn unpack_halves(words: vec4u) -> array<vec2f, 4> {
    return array(unpack2x16float(words.x), unpack2x16float(words.y), unpack2x16float(words.z), unpack2x16float(words.w));
}

fn unpack_bytes(unit: vec4u, chunk: u32, scale: u32) -> array<vec2f, 4> {
    let words = select(unit.xy, unit.zw, chunk % 2u == 1u);
    let factor = 127.0 * bitcast<f32>(scale);
    let first = factor * unpack4x8snorm(words.x);
    let second = factor * unpack4x8snorm(words.y);
    return array(first.xy, first.zw, second.xy, second.zw);
}

fn read_key(slot: u32, chunk: u32) -> array<vec2f, 4> {
    let words = keys[key_unit(slot, chunk)];
    let unit = vec4u(words[0], words[1], words[2], words[3]);
    if KEY_BYTES {
        let at = scale_word(slot, chunk);
        return unpack_bytes(unit, chunk, keys[at / 4u][at % 4u]);
    }
    return unpack_halves(unit);
}

fn read_value(slot: u32, chunk: u32) -> array<vec2f, 4> {
    let words = values[value_unit(slot, chunk)];
    let unit = vec4u(words[0], words[1], words[2], words[3]);
    if VALUE_BYTES {
        let at = scale_word(slot, chunk);
        return unpack_bytes(unit, chunk, values[at / 4u][at % 4u]);
    }
    return unpack_halves(unit);
}
