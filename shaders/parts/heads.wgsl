// Reads an operand as attention heads, with its fused steps. The kernel supplies `operand_value`.

struct Heads {
    operand: u32,
    width: u32,
    start: u32,
    // Of the rotation; 0 for none.
    pairs: u32,
    adjacent: u32,
    rotation: u32,
    // Where in `vectors` the norm's weight starts, or `NO_NORM`.
    norm: u32,
    epsilon: f32,
}

const NO_NORM = 0xffffffffu;

fn head_start(heads: Heads, row: u32, head: u32) -> u32 {
    return row * stride_of(heads.width) + heads.start + head * HEAD_SIZE;
}

// The part of the norm that a whole head shares. Every `head_value` is still to be multiplied by it.
fn head_factor(heads: Heads, row: u32, head: u32) -> f32 {
    if heads.norm == NO_NORM {
        return 1.0;
    }
    var squares = 0.0;
    for (var column = 0u; column < HEAD_SIZE; column++) {
        let value = operand_value(heads.operand, head_start(heads, row, head) + column);
        squares += value * value;
    }
    return inverseSqrt(squares / f32(HEAD_SIZE) + heads.epsilon);
}

fn weighted_value(heads: Heads, start: u32, column: u32) -> f32 {
    var value = operand_value(heads.operand, start + column);
    if heads.norm != NO_NORM {
        value *= vectors[heads.norm + column];
    }
    return value;
}

fn head_value(heads: Heads, row: u32, head: u32, column: u32) -> f32 {
    let start = head_start(heads, row, head);
    let value = weighted_value(heads, start, column);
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
    return value * turn.x + weighted_value(heads, start, partner) * select(-turn.y, turn.y, second);
}
