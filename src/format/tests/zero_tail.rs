use super::*;
use crate::format::Tensor;
use crate::format::extent::Extent;

/// Whether a file that ends in the matrix `name`, a norm and a large bias passes when those last two
/// and the matrix's last `zero_rows` of 1,024 are zero.
fn passes(name: &str, zero_rows: usize) -> bool {
    let row_bytes = 256 * 4;
    let mut bytes = vec![1; (1024 - zero_rows) * row_bytes];
    bytes.resize((1024 + 1 + 64) * row_bytes, 0);
    let storage: Arc<dyn Storage> = Arc::new(bytes);
    let tensor = |name: &str, shape: &[usize], first_row: usize| Tensor {
        name: name.into(),
        format: Format::F32,
        shape: shape.into(),
        storage: storage.clone(),
        offset: (first_row * row_bytes) as u64,
    };
    let tensors =
        [tensor(name, &[1024, 256], 0), tensor("norm", &[256], 1024), tensor("bias", &[64, 256], 1025)];
    crate::format::zero_tail::check(&*storage, &tensors.each_ref().map(Extent::of)).is_ok()
}

#[test]
fn zero_biases_norms_and_padding_pass() {
    assert!(passes("blk.9.ffn_up.weight", 0) && passes("blk.9.ffn_up.weight", 64));
    assert!(
        passes("token_embd.weight", 256) && passes("output.weight", 256) && passes("lm_head.weight", 256)
    );
}

#[test]
fn longer_runs_do_not() {
    assert!(!passes("blk.9.attn_output.weight", 65));
    assert!(!passes("token_embd.weight", 257) && !passes("token_embd.weight", 1024));
}

#[test]
fn a_stopped_download_is_refused_in_both_formats() {
    for (model, name) in
        [(Model::gguf(fixture("align-32.gguf")), "m.gguf"), (Model::folder("single"), "model.safetensors")]
    {
        let good = &model.0[name];
        let stopped_at = |end: usize| model.clone().with(name, patched(good, end, vec![0; good.len() - end]));
        stopped_at(good.len() / 2).assert_refused(&[name, "incomplete", "zeros"]);
        for end in (0..good.len() / 2).step_by(7) {
            stopped_at(end).assert_refused(&[name]);
        }
    }
}
