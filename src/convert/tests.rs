use std::collections::BTreeMap;
use std::fs;
use std::ops::ControlFlow;

use super::*;
use crate::ErrorKind;
use crate::format::imatrix::Entry;
use crate::format::{Dialect, Metadata};
use crate::quant::Format;
use crate::synthetic::{Noise, Spread};

const WIDTH: usize = 256;
const EXPERTS: usize = 3;
/// No multiple of any processor's lanes.
const INNER: usize = 40;
const UP: &str = "blk.0.ffn_up_exps.weight";

fn go_on(_: u64, _: u64) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

/// Qwen 3 with experts, wide enough for every format except in the experts' down projection.
fn model(layers: usize) -> Checkpoint {
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", "qwen3moe");
    let sizes = [
        ("block_count", layers),
        ("context_length", 64),
        ("embedding_length", WIDTH),
        ("attention.head_count", 4),
        ("expert_count", EXPERTS),
        ("expert_used_count", 2),
        ("expert_feed_forward_length", INNER),
    ];
    sizes.into_iter().for_each(|(key, size)| metadata.set(format!("qwen3moe.{key}"), size));
    let own: [(&str, &[usize]); 3] =
        [("token_embd", &[50, WIDTH]), ("output", &[50, WIDTH]), ("output_norm", &[WIDTH])];
    let in_layer: [(&[&str], &[usize]); 6] = [
        (&["attn_norm", "ffn_norm"], &[WIDTH]),
        (&["attn_q_norm", "attn_k_norm"], &[WIDTH / 4]),
        (&["attn_q", "attn_k", "attn_v", "attn_output"], &[WIDTH, WIDTH]),
        (&["ffn_gate_inp"], &[EXPERTS, WIDTH]),
        (&["ffn_gate_exps", "ffn_up_exps"], &[EXPERTS, INNER, WIDTH]),
        (&["ffn_down_exps"], &[EXPERTS, WIDTH, INNER]),
    ];
    let mut all: Vec<_> = own.map(|(name, shape)| (name.to_owned(), shape)).into();
    for layer in 0..layers {
        for (names, shape) in in_layer {
            all.extend(names.iter().map(|name| (format!("blk.{layer}.{name}"), shape)));
        }
    }
    let mut noise = Noise::default();
    let tensor =
        |(name, shape)| noise.tensor(&format!("{name}.weight"), Format::F32, shape, Spread::centered(0.05));
    Checkpoint::new(Dialect::Gguf, metadata, all.into_iter().map(tensor).collect()).unwrap()
}

/// A folder with a model called `in.gguf`.
struct Desk(tempfile::TempDir);

impl Desk {
    fn with(model: &Checkpoint) -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        model.save_gguf(&desk.path("in.gguf")).unwrap();
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn plan(&self, input: &str, options: &QuantizeOptions) -> Result<Conversion> {
        Conversion::plan(self.path(input), options, &go_on)
    }

    fn convert(&self, options: &QuantizeOptions) -> Result<Checkpoint> {
        let conversion = self.plan("in.gguf", options)?;
        conversion.write(self.path("out.gguf"), &go_on)?;
        assert_eq!(fs::metadata(self.path("out.gguf")).unwrap().len(), conversion.bytes());
        Checkpoint::open(&self.path("out.gguf"))
    }

    fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
    }

    /// An importance matrix for `model`, with `sum(expert, column)`.
    fn imatrix(&self, model: &Checkpoint, sum: impl Fn(usize, usize) -> f32) -> Option<PathBuf> {
        let entry = |tensor: &Tensor| {
            let experts = if tensor.shape.len() == 3 { tensor.shape[0] } else { 1 };
            let columns = tensor.columns();
            let sums = (0..experts * columns).map(|index| sum(index / columns, index % columns)).collect();
            (tensor.name.clone(), Entry { sums, counts: vec![1; experts] })
        };
        let matrices =
            model.tensors.iter().filter(|tensor| tensor.name.starts_with("blk.") && tensor.rows() > 1);
        let file = Imatrix::checkpoint(matrices.map(entry).collect(), "text", 1, 1).unwrap();
        file.save_gguf(&self.path("imatrix.gguf")).unwrap();
        Some(self.path("imatrix.gguf"))
    }
}

fn to(mix: &str) -> QuantizeOptions {
    QuantizeOptions::new(Target::Mix(mix.parse().unwrap()))
}

fn values(model: &Checkpoint, name: &str) -> Vec<f32> {
    let tensor = model.tensor(name).unwrap();
    tensor.values(0..tensor.rows()).unwrap()
}

fn with_weight(mut model: Checkpoint, name: &str, weight: f32) -> Checkpoint {
    let mut changed = values(&model, name);
    *changed.last_mut().unwrap() = weight;
    let tensor = model.tensors.iter_mut().find(|tensor| tensor.name == name).unwrap();
    *tensor = Tensor::of_floats(name, tensor.shape.clone(), &changed);
    model
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn the_bytes_do_not_depend_on_the_threads() {
    let desk = Desk::with(&model(2));
    for target in [to("Q4_K_M").target, to("IQ3_XS").target, Target::Size(600_000)] {
        let [one, five] = [1, 5].map(|threads| {
            desk.convert(&QuantizeOptions { threads: Some(threads), ..QuantizeOptions::new(target) })
                .unwrap();
            desk.files()
        });
        assert!(one == five, "{target:?}");
    }
}

#[test]
fn pinned_types_come_before_the_mix() {
    let desk = Desk::with(&model(2));
    let kind = |name: &str| name.parse::<TensorType>().unwrap();
    let options = QuantizeOptions {
        tensor_types: vec![
            (r"blk\.1\.attn_[qk]".into(), kind("iq4_xs")),
            ("attn_q".into(), kind("Q5_1")),
            ("nothing".into(), kind("f16")),
        ],
        output_type: Some(kind("bf16")),
        embedding_type: Some(kind("q8_0")),
        ..to("Q4_K_M")
    };
    let mixed = desk.convert(&options).unwrap();
    let warnings = desk.plan("in.gguf", &options).unwrap().warnings;
    let pure = desk.convert(&QuantizeOptions { pure: true, ..to("Q4_K_M") }).unwrap();
    use Format::*;
    let expected = [
        ("output", BF16, Q4_K),
        ("token_embd", Q8_0, Q4_K),
        ("blk.0.attn_q", Q5_1, Q4_K),
        ("blk.1.attn_q", IQ4_XS, Q4_K),
        ("blk.1.attn_v", Q6_K, Q4_K),
        ("blk.1.attn_q_norm", F32, F32),
        ("blk.1.ffn_gate_inp", F32, F32),
        ("blk.1.ffn_down_exps", F16, F16),
    ];
    for (name, in_mixed, in_pure) in expected {
        let formats = [&mixed, &pure].map(|model| model.tensor(&format!("{name}.weight")).unwrap().format);
        assert_eq!(formats, [in_mixed, in_pure], "{name}");
    }
    assert!(
        warnings.len() == 2
            && warnings[0].contains("`nothing`")
            && warnings[1].starts_with("2 tensors fell back"),
        "{warnings:?}"
    );
    assert_refused(
        desk.convert(&QuantizeOptions { tensor_types: vec![("(".into(), kind("f16"))], ..to("Q8_0") }),
        "regular expression",
    );
}

#[test]
fn quantizing_twice_needs_consent() {
    let desk = Desk::with(&model(1));
    desk.convert(&to("Q8_0")).unwrap();
    assert_refused(desk.plan("out.gguf", &to("Q4_0")), "allow requantizing");
    assert_refused(desk.plan("out.gguf", &QuantizeOptions::new(Target::Size(1 << 30))), "allow requantizing");
    desk.plan("out.gguf", &QuantizeOptions { allow_requantize: true, ..to("Q4_0") }).unwrap();
    desk.plan("out.gguf", &to("Q8_0")).unwrap().write(desk.path("again.gguf"), &go_on).unwrap();
    assert!(fs::read(desk.path("again.gguf")).unwrap() == fs::read(desk.path("out.gguf")).unwrap());
}

#[test]
fn each_expert_follows_its_own_importance() {
    let source = model(1);
    let desk = Desk::with(&source);
    let exact = values(&source, UP);
    // Expert 0 needs every fourth column, expert 1 those after them, and expert 2 was never used.
    let imatrix = desk.imatrix(&source, |expert, column| {
        if expert == 2 {
            0.0
        } else if column % 4 == expert {
            100.0
        } else {
            1.0
        }
    });
    for mix in ["Q4_0", "Q5_1", "Q6_K", "Q4_K_S", "Q3_K_S", "Q2_K", "IQ4_NL", "IQ4_XS", "IQ3_S", "IQ3_XXS"] {
        let options = QuantizeOptions { imatrix: imatrix.clone(), ..to(mix) };
        let restored = values(&desk.convert(&options).unwrap(), UP);
        let error = |expert: usize, first: usize| {
            let indices = (expert * INNER * WIDTH + first..).step_by(4).take(INNER * WIDTH / 4);
            indices.map(|index| (restored[index] - exact[index]).powi(2)).sum::<f32>()
        };
        assert!(error(0, 0) < 0.8 * error(0, 1) && error(1, 1) < 0.8 * error(1, 0), "{mix}");
        assert!(error(2, 0) < error(0, 1) && error(2, 1) < error(1, 0), "{mix}");
        assert!(
            desk.plan("in.gguf", &options)
                .unwrap()
                .warnings
                .iter()
                .any(|warning| warning.contains("never reached 3"))
        );
    }
}

#[test]
fn a_foreign_or_damaged_imatrix_is_refused() {
    let desk = Desk::with(&model(2));
    let with = |imatrix| desk.convert(&QuantizeOptions { imatrix, ..to("Q4_0") });
    assert_refused(with(desk.imatrix(&model(3), |_, _| 1.0)), "another model: it describes blk.2");
    assert_refused(with(desk.imatrix(&model(1), |_, _| 1.0)), "another model: it has nothing for layer 1");
    let mut narrow = model(2);
    narrow.tensors.iter_mut().for_each(|tensor| *tensor.shape.last_mut().unwrap() /= 2);
    assert_refused(with(desk.imatrix(&narrow, |_, _| 1.0)), "another model: it has 128 values");
    for wrong in [f32::NAN, f32::INFINITY, -1.0] {
        assert_refused(
            with(desk.imatrix(&model(2), |_, column| if column == 7 { wrong } else { 1.0 })),
            "damaged",
        );
    }
    assert_refused(with(Some(desk.path("in.gguf"))), "not an importance matrix");
    for bytes in
        [&b""[..], b"Some text, and no matrix", &[1, 0, 0, 0, 1, 0, 0, 0, b'a', 1, 0, 0, 0, 9, 0, 0, 0, 0]]
    {
        fs::write(desk.path("old.dat"), bytes).unwrap();
        assert_refused(with(Some(desk.path("old.dat"))), "not an importance matrix");
    }
}

#[test]
fn a_size_is_met_and_used() {
    let desk = Desk::with(&model(4));
    for mix in ["Q3_K_M", "Q4_K_M", "Q6_K"] {
        let size = desk.plan("in.gguf", &to(mix)).unwrap().bytes();
        desk.convert(&QuantizeOptions::new(Target::Size(size))).unwrap();
        let share = fs::metadata(desk.path("out.gguf")).unwrap().len() as f64 / size as f64;
        assert!((0.99..=1.0).contains(&share), "{mix}: {share}");
    }
    assert_refused(
        desk.plan("in.gguf", &QuantizeOptions::new(Target::Size(1000))),
        "cannot be made smaller than",
    );
}

#[test]
fn shards_hold_the_whole_model() {
    let desk = Desk::with(&model(2));
    let whole = desk.convert(&to("Q8_0")).unwrap();
    let split = desk.plan("in.gguf", &QuantizeOptions { split_tensors: Some(10), ..to("Q8_0") }).unwrap();
    split.write(desk.path("parts.gguf"), &go_on).unwrap();
    let joined = Checkpoint::open(&desk.path("parts-00001-of-00003.gguf")).unwrap();
    assert!(whole.tensors.iter().all(|tensor| values(&whole, &tensor.name) == values(&joined, &tensor.name)));

    let kept =
        desk.plan("parts-00002-of-00003.gguf", &QuantizeOptions { keep_split: true, ..to("Q8_0") }).unwrap();
    assert_eq!(kept.files("a.gguf"), split.files("a.gguf"));
    assert_refused(kept.write(desk.path("parts.gguf"), &go_on), "same file");
    desk.plan("parts-00001-of-00003.gguf", &to("Q8_0"))
        .unwrap()
        .write(desk.path("merged.gguf"), &go_on)
        .unwrap();
    assert!(fs::read(desk.path("merged.gguf")).unwrap() == fs::read(desk.path("out.gguf")).unwrap());

    let by_size =
        desk.plan("in.gguf", &QuantizeOptions { split_bytes: Some(200_000), ..to("Q8_0") }).unwrap();
    assert!(
        by_size.shards.len() > 3
            && by_size.shards.iter().all(|shard| shard.size <= 200_000 + shard.overhead())
    );
}

#[test]
fn a_failure_leaves_the_folder_as_it_was() {
    let cases = [
        (f32::NAN, "Q4_K_M", "NaN"),
        (f32::NAN, "F32", "NaN"),
        (f32::INFINITY, "Q8_0", "NaN"),
        (1e6, "F16", "too large"),
        (1e6, "Q4_1", "too large"),
    ];
    for (weight, mix, words) in cases {
        let desk = Desk::with(&with_weight(model(1), UP, weight));
        fs::write(desk.path("out.gguf"), "older").unwrap();
        let before = desk.files();
        assert_refused(desk.convert(&to(mix)), words);
        assert!(desk.files() == before, "{mix}");
    }

    let desk = Desk::with(&model(1));
    fs::write(desk.path("out-00001-of-00002.gguf"), "older").unwrap();
    let options = QuantizeOptions { imatrix: desk.imatrix(&model(1), |_, _| 1.0), ..to("Q8_0") };
    let before = desk.files();
    let split = desk.plan("in.gguf", &QuantizeOptions { split_tensors: Some(8), ..options.clone() }).unwrap();
    let stop_at_the_end =
        |done, total| if done == total { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    assert_eq!(
        split.write(desk.path("out.gguf"), &stop_at_the_end).unwrap_err().kind(),
        ErrorKind::Cancelled
    );
    for input in ["in.gguf", "./in.gguf", "imatrix.gguf"] {
        assert_refused(desk.plan("in.gguf", &options).unwrap().write(desk.path(input), &go_on), "same file");
    }
    assert!(desk.files() == before);
}

#[test]
fn without_measurements_a_norm_tells_which_columns_matter() {
    let mut source = model(1);
    let weights: Vec<f32> = (0..WIDTH).map(|column| if column % 4 == 0 { 8.0 } else { 1.0 }).collect();
    for tensor in source.tensors.iter_mut().filter(|tensor| tensor.shape == [WIDTH]) {
        let weights = if tensor.name == "output_norm.weight" { &weights } else { &vec![1.0; WIDTH] };
        *tensor = Tensor::of_floats(&tensor.name, vec![WIDTH], weights);
    }
    let desk = Desk::with(&source);
    let exact = values(&source, "output.weight");
    // Of the head's columns 0, 1 and 2 of every four, to that of column 3.
    let errors = |imatrix| {
        let restored =
            values(&desk.convert(&QuantizeOptions { imatrix, ..to("Q4_K_S") }).unwrap(), "output.weight");
        let error =
            |first| (first..exact.len()).step_by(4).map(|at| (restored[at] - exact[at]).powi(2)).sum::<f32>();
        [0, 1, 2].map(|first| error(first) / error(3))
    };
    assert_eq!(errors(None).map(|error| error < 0.8), [true, false, false]);
    // The head has no entry, and inherits the layers' large inputs.
    let imatrix = desk.imatrix(&source, |_, column| if column % 4 == 1 { 64.0 } else { 1.0 });
    assert_eq!(errors(imatrix).map(|error| error < 0.8), [true, true, false]);
}
