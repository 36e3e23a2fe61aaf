//! What `sconce quantize` prints at its end.

use std::path::Path;
use std::time::Duration;

use indicatif::{DecimalBytes, HumanBytes};
use sconce::{Conversion, TensorInfo};
use serde_json::{Value, json};

/// A tensor is in the first group that has a part of its name. What is in none is `other`.
const GROUPS: [(&str, &[&str]); 9] = [
    ("embedding", &["token_embd"]),
    ("attention q, k", &["attn_q.w", "attn_k.w"]),
    ("attention v", &["attn_v.w", "attn_qkv.w", "attn_qkv_gate.w"]),
    ("attention out", &["attn_output.w"]),
    ("recurrent", &["ssm_out.", "ssm_alpha.", "ssm_beta", "attn_gate."]),
    ("experts", &["_exps.w"]),
    ("ffn gate, up", &["ffn_gate.w", "ffn_up.w", "ffn_gate_shexp.", "ffn_up_shexp."]),
    ("ffn down", &["ffn_down.w", "ffn_down_shexp."]),
    ("output head", &["^output.w"]),
];

pub struct Summary<'a> {
    pub conversion: &'a Conversion,
    pub output: &'a Path,
    /// None in a dry run.
    pub elapsed: Option<Duration>,
}

fn group_of(tensor: &TensorInfo) -> &'static str {
    let name = format!("^{}", tensor.name);
    GROUPS
        .iter()
        .find(|(_, parts)| parts.iter().any(|part| name.contains(part)))
        .map_or("other", |(group, _)| group)
}

fn bytes(tensors: &[&TensorInfo]) -> u64 {
    tensors.iter().map(|tensor| tensor.bytes).sum()
}

fn bits_a_weight(tensors: &[&TensorInfo]) -> f64 {
    8.0 * bytes(tensors) as f64 / tensors.iter().map(|tensor| tensor.weights()).sum::<u64>() as f64
}

/// Such as `16 Q4_K, 14 Q6_K`.
fn formats(tensors: &[&TensorInfo]) -> String {
    let mut names: Vec<_> = tensors.iter().map(|tensor| tensor.format.as_str()).collect();
    names.sort_unstable();
    let mut runs: Vec<_> = names.chunk_by(PartialEq::eq).collect();
    runs.sort_by_key(|run| std::cmp::Reverse(run.len()));
    runs.iter().map(|run| format!("{} {}", run.len(), run[0])).collect::<Vec<_>>().join(", ")
}

impl Summary<'_> {
    /// The tensors as they were, and as they are.
    fn sides(&self) -> [Vec<&TensorInfo>; 2] {
        [0, 1].map(|side| self.conversion.tensors().iter().map(|pair| &pair[side]).collect())
    }

    pub fn text(&self, lists_tensors: bool) -> String {
        let [before, after] = self.sides();
        let mut lines = vec![];
        for [from, to] in self.conversion.tensors().iter().filter(|_| lists_tensors) {
            let shape = format!("{:?}", to.shape);
            let size = HumanBytes(to.bytes).to_string();
            lines.push(format!(
                "{:<36} {shape:<20} {:>7} -> {:<7} {size:>11}",
                to.name, from.format, to.format
            ));
        }
        let files = self.conversion.files(self.output);
        let others =
            if files.len() > 1 { format!(" and {} more shards", files.len() - 1) } else { String::new() };
        lines.push(match self.elapsed {
            Some(elapsed) => {
                format!("wrote {}{others} in {:.1} s", files[0].display(), elapsed.as_secs_f64())
            }
            None => format!("dry run: would write {}{others}", files[0].display()),
        });
        let size = self.conversion.bytes();
        lines.push(format!(
            "size {} ({}), {:.2} bits per weight; the input has {}",
            DecimalBytes(size),
            HumanBytes(size),
            bits_a_weight(&after),
            DecimalBytes(bytes(&before))
        ));
        if let Some((file, size)) = self.conversion.projector(self.output) {
            lines.push(format!("its tower for images is {}, of {}", file.display(), DecimalBytes(size)));
        }
        lines.push(format!("{:<15} {:>10} {:>6}  types", "tensors", "size", "bits"));
        for group in GROUPS.iter().map(|(group, _)| *group).chain(["other"]) {
            let own: Vec<_> = after.iter().copied().filter(|tensor| group_of(tensor) == group).collect();
            if !own.is_empty() {
                let size = DecimalBytes(bytes(&own)).to_string();
                lines.push(format!("{group:<15} {size:>10} {:>6.2}  {}", bits_a_weight(&own), formats(&own)));
            }
        }
        lines.join("\n") + "\n"
    }

    pub fn json(&self) -> Value {
        let tensor = |[from, to]: &[TensorInfo; 2]| json!({ "name": to.name, "shape": to.shape, "from": from.format, "type": to.format, "bytes": to.bytes });
        let files: Vec<_> =
            self.conversion.files(self.output).iter().map(|file| file.display().to_string()).collect();
        json!({
            "files": files,
            "projector": self.conversion.projector(self.output).map(|(file, _)| file.display().to_string()),
            "bytes": self.conversion.bytes(),
            "bits_per_weight": bits_a_weight(&self.sides()[1]),
            "seconds": self.elapsed.map(|elapsed| elapsed.as_secs_f64()),
            "warnings": self.conversion.warnings(),
            "tensors": self.conversion.tensors().iter().map(tensor).collect::<Vec<_>>(),
        })
    }
}
