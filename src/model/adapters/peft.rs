//! PEFT's settings and names.

use regex_automata::meta::Regex;

use crate::error::{Error, Result, ensure, error};
use crate::format::{Array, Metadata, Value};
use crate::model::tensors::Layout;

/// They say how it was trained, or what the tensors' names and shapes show anyway.
const HARMLESS: &[&str] = &[
    "auto_mapping",
    "base_model_name_or_path",
    "eva_config",
    "exclude_modules",
    "inference_mode",
    "layers_pattern",
    "layers_to_transform",
    "lora_dropout",
    "megatron_core",
    "peft_version",
    "qalora_group_size",
    "r",
    "rank_pattern",
    "revision",
    "runtime_config",
    "target_modules",
    "target_parameters",
    "task_type",
    "unsloth_fixed",
];
const READ: &[&str] = &["peft_type", "lora_alpha", "alpha_pattern", "use_rslora"];
/// The others change the base model's weights too.
const PLAIN_STARTS: &[&str] = &["gaussian", "eva", "orthogonal"];

/// What gives each pair of factors its scale.
pub(super) struct Alphas {
    /// Without one, the scale is 1.
    usual: Option<f64>,
    /// The first that matches a module's path wins.
    patterns: Vec<(Regex, f64)>,
    is_rank_stabilized: bool,
}

impl Alphas {
    pub fn same(alpha: Option<f64>) -> Self {
        Self { usual: alpha, patterns: vec![], is_rank_stabilized: false }
    }

    /// Refuses every setting that is neither followed nor known to be harmless, unless it is off.
    pub fn from_peft(settings: &Metadata) -> Result<Self> {
        let kind: &str = settings.require("peft_type")?;
        ensure!(
            kind == "LORA",
            Unsupported,
            "the adapter's `peft_type` is {kind}, and Sconce computes only LORA. Merge it with PEFT"
        );
        for (key, value) in settings.under("") {
            let name = key.split('.').next().unwrap_or(key);
            let is_plain = match (name, value) {
                ("init_lora_weights", Value::String(start)) => PLAIN_STARTS.contains(&start.as_str()),
                ("init_lora_weights", _) | (_, Value::Bool(false)) => true,
                ("bias", _) => *value == "none".into(),
                (_, Value::Array(Array::Int(items))) if items.is_empty() => true,
                _ => HARMLESS.contains(&name) || READ.contains(&name),
            };
            if !is_plain {
                return Err(not_computed(name));
            }
        }
        let damaged = |cause: &dyn std::fmt::Display| {
            error!(
                InvalidModel,
                "the adapter's `alpha_pattern` cannot be read ({cause}). Mend adapter_config.json"
            )
        };
        let listed: serde_json::Map<_, _> =
            serde_json::from_str(settings.get("alpha_pattern")?.unwrap_or("{}"))
                .map_err(|cause| damaged(&cause))?;
        let pattern = |(pattern, alpha): (&String, &serde_json::Value)| {
            let regex = Regex::new(&format!(r"^(.*\.)?({pattern})$")).map_err(|cause| damaged(&cause))?;
            Ok((regex, alpha.as_f64().ok_or_else(|| damaged(&"it holds what is no number"))?))
        };
        Ok(Self {
            usual: Some(settings.get("lora_alpha")?.unwrap_or(8.0)),
            patterns: listed.iter().map(pattern).collect::<Result<_>>()?,
            is_rank_stabilized: settings.get("use_rslora")?.unwrap_or(false),
        })
    }

    pub fn scale(&self, module: &str, rank: usize) -> f32 {
        let own = self.patterns.iter().find(|(pattern, _)| pattern.is_match(module)).map(|&(_, alpha)| alpha);
        let divisor = if self.is_rank_stabilized { (rank as f64).sqrt() } else { rank as f64 };
        own.or(self.usual).map_or(1.0, |alpha| (alpha / divisor) as f32)
    }
}

pub(super) fn not_computed(setting: &str) -> Error {
    error!(
        Unsupported,
        "the adapter sets `{setting}`, which Sconce does not compute, so it would answer wrongly. Merge it with PEFT"
    )
}

/// The module, and which of its factors this is.
pub(super) fn split_name(name: &str) -> Option<(&str, usize)> {
    let name = name.strip_prefix("base_model.model.").unwrap_or(name);
    let endings = [".lora_A.weight", ".lora_B.weight", ".lora_embedding_A", ".lora_embedding_B"];
    endings.iter().zip(0..).find_map(|(ending, index)| Some((name.strip_suffix(ending)?, index % 2)))
}

/// PEFT saves an adapted embedding or head whole too, in case it has grown. The factors' shapes show if it has.
pub(super) fn is_copy_of_base(name: &str) -> bool {
    name.ends_with(".base_layer.weight")
}

pub(super) fn without_root<'a>(module: &'a str, layout: &Layout) -> &'a str {
    let roots = layout.roots.iter().chain(&["language_model."]);
    roots.filter_map(|root| module.strip_prefix(root)).min_by_key(|rest| rest.len()).unwrap_or(module)
}
