//! Measures how fast the device reads its memory.

use web_time::Instant;

use super::context::Context;
use super::dispatch::{Call, Launch, record, schedule};
use super::step::Sizes;
use crate::Result;

const ITEMS: usize = 16;
const WORKGROUP_BYTES: u64 = 256 * 16 * ITEMS as u64;
/// Larger than any GPU's cache.
const BYTES: u64 = 512 << 20;
const ROUNDS: usize = 4;

pub(super) async fn measure(context: &Context) -> Result<f64> {
    let part_bytes = context.binding_limit.min(BYTES / 4) / WORKGROUP_BYTES * WORKGROUP_BYTES;
    // Not zeros, which some GPUs compress.
    let noise: Vec<u32> =
        (0..1u32 << 20).map(|index| index.wrapping_mul(0x9e37_79b9).rotate_left(index)).collect();
    let noise: &[u8] = bytemuck::cast_slice(&noise);
    let output = context.storage(4);
    let mut dispatches = vec![];
    for _ in 0..4 {
        let part = context.storage(part_bytes);
        for offset in (0..part_bytes).step_by(noise.len()) {
            context.upload(&part, offset, &noise[..noise.len().min((part_bytes - offset) as usize)]).await?;
        }
        let call =
            (Call::new("bandwidth").constant("ITEMS", ITEMS)).reads("input", &part).writes("output", &output);
        dispatches.push(
            call.build(context, move |_| Launch::once([(part_bytes / WORKGROUP_BYTES) as usize, 1, 1])),
        );
    }
    let commands = schedule(dispatches.iter(), &Sizes::default(), false).swap_remove(0);
    let mut best: f64 = 0.0;
    for _ in 0..3 {
        let mut encoder = context.encoder();
        (0..ROUNDS).for_each(|_| record(context, &mut encoder, &commands, None));
        let started = Instant::now();
        context.submit(encoder);
        context.flush().await?;
        best =
            best.max((ROUNDS * commands.len()) as f64 * part_bytes as f64 / started.elapsed().as_secs_f64());
    }
    Ok(best)
}
