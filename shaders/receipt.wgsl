// Ends every submission, and leaves proof that it ran: see src/backend/wgpu/receipt.rs.

struct Receipt {
    // What the latest copy and the latest write from the host left.
    copied: u32,
    written: u32,
    total: u32,
}

@group(0) @binding({{ slot.receipt }}) var<storage, read_write> receipt: Receipt;

@compute @workgroup_size(1)
fn main() {
    receipt.total += 1u + receipt.copied + receipt.written;
}
