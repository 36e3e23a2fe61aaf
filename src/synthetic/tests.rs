use super::{Noise, Spread, Synthetic};
use crate::format::Checkpoint;
use crate::graph::Matrix;
use crate::quant::Format;
use crate::{ErrorKind, Model};

fn checkpoint(name: &str) -> Checkpoint {
    name.parse::<Synthetic>().unwrap().checkpoint().unwrap()
}

#[test]
fn each_model_opens_with_its_published_count_of_parameters() {
    for (name, published) in [
        ("llama-3.2-1b:Q4_K_M", 1_235_814_400),
        ("Llama3_8B:q4_0", 8_030_261_248),
        ("GPT OSS 20b:MXFP4", 20_914_757_184),
        ("gemma3-12b:Q8_0", 11_766_034_176),
        ("Qwen3.5-9B:F16", 8_953_803_264),
        ("GLM-4.7-Flash:Q4_K_M", 29_943_393_920),
        ("LFM2-1.2B:Q4_0", 1_170_340_608),
        ("granite-4.0-h-tiny:Q8_0", 6_939_037_248),
    ] {
        let tensors = checkpoint(name).tensors;
        let count: u64 = tensors.iter().map(|tensor| tensor.rows() as u64 * tensor.columns() as u64).sum();
        assert_eq!(count, published, "{name}");
        Model::synthetic(&name.parse().unwrap()).unwrap();
    }
}

#[test]
fn formats_follow_the_mix() {
    let llama = checkpoint("llama-3.2-1b:Q4_K_M");
    let gpt_oss = checkpoint("gpt-oss-20b:MXFP4");
    for (model, name, format) in [
        (&llama, "token_embd", Format::Q6_K),
        (&llama, "blk.0.ffn_down", Format::Q6_K),
        (&llama, "blk.2.ffn_down", Format::Q4_K),
        (&gpt_oss, "output", Format::Q8_0),
        (&gpt_oss, "blk.0.attn_q", Format::Q8_0),
        (&gpt_oss, "blk.0.ffn_gate_inp", Format::F32),
        (&gpt_oss, "blk.0.ffn_down_exps", Format::MXFP4),
    ] {
        assert_eq!(model.tensor(&format!("{name}.weight")).unwrap().format, format, "{name}");
    }
}

#[test]
fn a_wrong_name_is_told_the_right_ones() {
    for (name, remedy) in [
        ("llama-4:Q4_0", "gemma-3-12b, qwen-3.5-9b"),
        ("gpt-oss-20b", "gpt-oss-20b:MXFP4"),
        ("llama-3-8b:Q9", "Q8_0"),
        ("llama-3-8b:MXFP4", "Q4_K_M"),
    ] {
        let error = name.parse::<Synthetic>().unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidRequest && error.to_string().contains(remedy), "{error}");
    }
    let model: Synthetic = "llama-3-8b:Q4_0".parse().unwrap();
    for layers in [0, 33] {
        assert!(model.with_layers(layers).unwrap_err().to_string().contains("Ask for 1 to 32"));
    }
}

#[test]
fn noise_has_its_spread_however_it_is_read() {
    let mut noise = Noise::default();
    for format in [Format::F16, Format::Q4_K, Format::Q8_0] {
        let [tensor, other] =
            ["a", "b"].map(|name| noise.tensor(name, format, &[64, 512], Spread::centered(0.5)));
        let whole = tensor.read_rows(0..64).unwrap();
        assert_eq!(*tensor.storage.read(1001..2003).unwrap(), whole[1001..2003]);
        assert_ne!(other.read_rows(0..64).unwrap(), whole);
        let values = Matrix::decode_vector(&tensor).unwrap();
        let deviation = (values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32).sqrt();
        assert!((deviation - 0.5).abs() < 0.02, "{format:?}: {deviation}");
    }
}

#[test]
fn embeddings_choose_experts_about_evenly() {
    let model = checkpoint("gpt-oss-20b:MXFP4");
    let router = Matrix::decode_vector(model.tensor("blk.7.ffn_gate_inp.weight").unwrap()).unwrap();
    let table = Matrix::new(model.tensor("token_embd.weight").unwrap().clone(), Format::Q8_0);
    let mut embedding = vec![0.0; table.columns];
    let mut counts = [0; 32];
    for token in 0..800 {
        table.decode_row(token, &mut embedding).unwrap();
        let logit =
            |row: &[f32]| row.iter().zip(&embedding).map(|(weight, value)| weight * value).sum::<f32>();
        let mut ranked: Vec<_> = router.chunks(table.columns).map(logit).enumerate().collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked[..4].iter().for_each(|&(expert, _)| counts[expert] += 1);
    }
    assert!(counts.iter().all(|count| (50..200).contains(count)), "{counts:?}");
}
