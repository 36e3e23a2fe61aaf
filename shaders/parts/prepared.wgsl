// The layout of the inputs that prepare.wgsl leaves for a prompt's product, in units of 16 bytes.
//
// For each group of 32 columns, every row has `PIECES` units: 32 floats, 32 halves, or the `Bytes` of bytes.wgsl.
// Before halves comes a unit for each row, which holds its scale.

const PIECES = {{ 3 if INTEGER else 4 if HALF else 8 }}u;

fn prepared_index(rows: u32, row: u32, group: u32, piece: u32) -> u32 {
    return {{ "rows + " if HALF else "" }}(group * rows + row) * PIECES + piece;
}
