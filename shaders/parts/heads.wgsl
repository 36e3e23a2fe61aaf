// Reads an operand as attention heads, with its fused steps. The kernel supplies `operand_value`.

struct Heads {
    operand: u32,
    width: u32,
    start: u32,
    // Of the rotation; 0 for none.
    pairs: u32,
    adjacent: u32,
    rotation: u32,
    unused: vec2u,
}

fn head_value(heads: Heads, row: u32, head: u32, column: u32) -> f32 {
    let start = row * stride_of(heads.width) + heads.start + head * HEAD_SIZE;
    let value = operand_value(heads.operand, start + column);
    if column >= 2u * heads.pairs {
        return value;
    }
    var second = column >= heads.pairs;
    var pair = select(column, column - heads.pairs, second);
    var partner = select(column + heads.pairs, pair, second);
    if heads.adjacent != 0u {
        second = (column & 1u) != 0u;
        pair = column / 2u;
        partner = column ^ 1u;
    }
    let turn = angle(heads.rotation, row * heads.pairs + pair);
    return value * turn.x + operand_value(heads.operand, start + partner) * select(-turn.y, turn.y, second);
}
