use super::*;

/// Whatever is done to its files, a model is refused, or all of its tensors can be read.
#[test]
fn damage_never_panics() {
    let mut state = 1u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % bound
    };
    for good in [Model::gguf(fixture("align-64.gguf")), Model::split(), Model::folder("sharded")] {
        let mut accepted = 0;
        let mut refused = 0;
        for _ in 0..4000 {
            let mut model = good.clone();
            let bytes = model.0.values_mut().nth(below(good.0.len())).unwrap();
            for _ in 0..=below(3) {
                // The headers are in the first kilobyte.
                let start = below(bytes.len().min(1024));
                let end = bytes.len().min(start + 8);
                match below(8) {
                    0 => bytes.truncate(start + 1),
                    1 => bytes[start..].fill(0),
                    2 => bytes[start..end].fill(0xFF),
                    3 => bytes[start..end].fill(0),
                    4 => bytes[start] = below(256) as u8,
                    _ => bytes[start] ^= 1 << below(8),
                }
            }
            let Ok(checkpoint) = model.open(Scope::Everything) else {
                refused += 1;
                continue;
            };
            for tensor in &checkpoint.tensors {
                assert_eq!(tensor.read_rows(0..tensor.rows()).unwrap().len() as u64, tensor.size());
            }
            accepted += 1;
        }
        assert!(accepted > 100 && refused > 100, "{accepted} accepted, {refused} refused");
    }
}
