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

@group(0) @binding({{ slot.vectors }}) var<storage, read> vectors: array<f32>;

const HEAD_SIZE = {{ HEAD_SIZE }}u;
const NO_NORM = 0xffffffffu;

fn head_start(heads: Heads, row: u32, head: u32) -> u32 {
    return row * stride_of(heads.width) + heads.start + head * HEAD_SIZE;
}

// Of the columns from `first`, every `step`.
fn head_squares(heads: Heads, row: u32, head: u32, first: u32, step: u32) -> f32 {
    var squares = 0.0;
    if heads.norm != NO_NORM {
        for (var column = first; column < HEAD_SIZE; column += step) {
            let value = operand_value(heads.operand, head_start(heads, row, head) + column);
            squares += value * value;
        }
    }
    return squares;
}

// The part of the norm that a whole head shares. Every `head_value` is still to be multiplied by it.
fn head_factor(heads: Heads, squares: f32) -> f32 {
    if heads.norm == NO_NORM {
        return 1.0;
    }
    return inverseSqrt(squares / f32(HEAD_SIZE) + heads.epsilon);
}

fn weighted_values(heads: Heads, start: u32, columns: vec2u) -> vec2f {
    let pair = vec2f(operand_value(heads.operand, start + columns.x), operand_value(heads.operand, start + columns.y));
    var weights = vec2f(1.0);
    if heads.norm != NO_NORM {
        weights = vec2f(vectors[heads.norm + columns.x], vectors[heads.norm + columns.y]);
    }
    return pair * weights;
}

// 0 beyond the head's end. No branch depends on the column, so that all the loads are in flight together.
fn head_value(heads: Heads, row: u32, head: u32, wanted: u32) -> f32 {
    let start = head_start(heads, row, head);
    let column = min(wanted, HEAD_SIZE - 1u);
    let is_adjacent = heads.adjacent != 0u;
    let is_rotated = column < 2u * heads.pairs;
    let is_second = select(column >= heads.pairs, (column & 1u) != 0u, is_adjacent);
    let in_other_half = select(column + heads.pairs, column - heads.pairs, is_second);
    let partner = select(column, select(in_other_half, column ^ 1u, is_adjacent), is_rotated);
    var turn = vec2f();
    if heads.pairs > 0u {
        let pair = select(min(column, partner), column / 2u, is_adjacent);
        turn = angle(heads.rotation, row * heads.pairs + min(pair, heads.pairs - 1u));
    }
    let pair = weighted_values(heads, start, vec2u(column, partner));
    let rotated = pair.x * turn.x + pair.y * select(-turn.y, turn.y, is_second);
    return select(0.0, select(pair.x, rotated, is_rotated), wanted < HEAD_SIZE);
}
