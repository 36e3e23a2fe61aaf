//! Gives each tensor its format: by what the user pinned, and otherwise by a mix.

use std::collections::BTreeMap;

use regex_automata::meta::Regex;

use super::importance::Importance;
use super::{QuantizeOptions, TensorType};
use crate::error::{Result, ensure, error};
use crate::format::Tensor;
use crate::quant::{Format, Quantization, Role, Site, Traits};

/// A tensor, and what is to become of it.
#[derive(Clone)]
pub(super) struct Item {
    pub tensor: Tensor,
    /// Its name without the layer and `.weight`.
    pub kind: String,
    pub site: Site,
    /// Whether its format is still to be chosen.
    pub is_open: bool,
    /// Before its width is considered.
    pub wanted: Format,
    pub importance: Importance,
}

impl Item {
    pub fn format(&self) -> Format {
        self.wanted.fitting(self.tensor.columns())
    }

    pub fn is_matrix(&self) -> bool {
        self.site.role != Role::Exact
    }

    pub fn is_embedding(&self) -> bool {
        self.kind.ends_with("token_embd")
    }

    pub fn bytes_in(&self, format: Format) -> u64 {
        self.tensor.rows() as u64 * format.row_bytes(self.tensor.columns()) as u64
    }

    /// Refuses to quantize twice, unless the options allow it.
    pub fn check_source(&self, options: &QuantizeOptions) -> Result<()> {
        ensure!(
            self.tensor.format.is_dense() || options.allow_requantize,
            InvalidRequest[Requantize],
            "this model is already quantized ({} is {}), and quantizing twice loses much more. Start from its F16, \
             BF16 or F32 release, or allow requantizing",
            self.tensor.name,
            self.tensor.format.name()
        );
        Ok(())
    }

    fn want(&mut self, format: Format, options: &QuantizeOptions) -> Result<()> {
        self.wanted = format;
        self.is_open = false;
        if self.format() == self.tensor.format { Ok(()) } else { self.check_source(options) }
    }
}

/// The layer of a GGUF name, and the rest without `.weight`.
pub(super) fn parse(name: &str) -> (Option<usize>, &str) {
    let name = name.strip_suffix(".weight").unwrap_or(name);
    let in_layer = name.strip_prefix("blk.").and_then(|rest| rest.split_once('.'));
    in_layer.map_or((None, name), |(layer, kind)| (layer.parse().ok(), kind))
}

/// So far, every tensor keeps its format.
pub(super) fn items(tensors: &[Tensor], traits: Traits) -> Vec<Item> {
    let item = |tensor: &Tensor| {
        let (layer, kind) = parse(&tensor.name);
        let mut site = Site::new(kind, layer.unwrap_or(0), traits);
        if tensor.rows() <= 1
            || tensor.columns() == 0
            || !tensor.name.ends_with(".weight")
            || kind.ends_with("_norm")
        {
            site.role = Role::Exact;
        }
        let is_open = site.role != Role::Exact;
        let wanted = tensor.format.in_gguf();
        Item {
            tensor: tensor.clone(),
            kind: kind.into(),
            site,
            is_open,
            wanted,
            importance: Importance::Even,
        }
    };
    let mut items: Vec<_> = tensors.iter().map(item).collect();
    let mut values: Vec<_> =
        items.iter_mut().map(|item| &mut item.site).filter(|site| site.role == Role::Value).collect();
    values.sort_by_key(|site| site.layer);
    let count = values.len();
    values.into_iter().enumerate().for_each(|(rank, site)| site.rank = (rank, count));
    items
}

/// Settles the matrices that the options name, and experts that were trained in their format.
pub(super) fn pin(items: &mut [Item], options: &QuantizeOptions, warnings: &mut Vec<String>) -> Result<()> {
    let mut pin_where = |is_meant: &dyn Fn(&Item) -> bool, TensorType(format)| {
        let mut meant = items.iter_mut().filter(|item| item.is_open && is_meant(item)).peekable();
        let any = meant.peek().is_some();
        meant.try_for_each(|item| item.want(format, options)).map(|()| any)
    };
    if let Some(format) = options.embedding_type {
        pin_where(&Item::is_embedding, format)?;
    }
    if let Some(format) = options.output_type
        && !pin_where(&|item| item.site.role == Role::Head, format)?
    {
        warnings.push("the output head is the embedding, so it gets the embedding's type".into());
    }
    for (pattern, format) in &options.tensor_types {
        let regex = Regex::new(&format!("(?i){pattern}")).map_err(|_| {
            error!(
                InvalidRequest,
                "`{pattern}` is not a regular expression. Write one such as `blk\\.[0-3]\\.ffn_down`"
            )
        })?;
        if !pin_where(&|item| regex.is_match(&item.tensor.name), *format)? {
            warnings
                .push(format!("the tensor pattern `{pattern}` matches no matrix whose type is still open"));
        }
    }
    if !options.allow_requantize {
        let is_trained =
            |item: &&mut Item| item.is_open && item.site.has_experts && item.tensor.format == Format::MXFP4;
        let kept = items.iter_mut().filter(is_trained).map(|item| item.is_open = false).count();
        if kept > 0
            && !matches!(options.target, super::Target::Mix(mix) if mix.main_format() == Format::MXFP4)
        {
            warnings.push(format!(
                "{kept} tensors of experts stay in MXFP4. Allow requantizing to convert them too"
            ));
        }
    }
    Ok(())
}

/// Settles the remaining matrices by `mix`.
pub(super) fn follow(
    items: &mut [Item],
    mix: Quantization,
    traits: Traits,
    options: &QuantizeOptions,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let main = mix.main_format();
    for item in items.iter_mut().filter(|item| item.is_open) {
        item.want(
            if options.pure { main } else { mix.wanted(item.site, traits, item.tensor.columns()) },
            options,
        )?;
        // Then they are llama-quantize's bytes. As stand-ins within another mix, these formats are searched.
        if item.wanted == main
            && main.has_defined_rounding()
            && !matches!(item.importance, Importance::Measured(_))
        {
            item.importance = Importance::None;
        }
    }
    if main == Format::MXFP4 && traits.experts == 0 && !options.pure {
        warnings.push("MXFP4_MOE is for experts, and this model has none, so its matrices are Q8_0".into());
    }
    let is_coarse = |item: &Item| matches!(item.format(), Format::IQ3_XXS | Format::IQ2_S);
    if !traits.has_importance && items.iter().any(is_coarse) {
        warnings
            .push(format!("{mix} loses much without an importance matrix. Make one with `sconce imatrix`"));
    }
    Ok(())
}

/// The mix that is named after the format with the most weights.
pub(super) fn nearest_mix(items: &[Item]) -> Quantization {
    let weights = |format: &Format| {
        items
            .iter()
            .filter(|item| item.format() == *format)
            .map(|item| item.bytes_in(Format::F32))
            .sum::<u64>()
    };
    Quantization::named_after(Format::writable().max_by_key(weights).unwrap_or(Format::F32))
}

/// One warning for all the matrices whose width denied them their format.
pub(super) fn fallbacks(items: &[Item]) -> Option<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    for item in items.iter().filter(|item| item.format() != item.wanted) {
        *counts.entry((item.wanted.name(), item.format().name())).or_default() += 1;
    }
    let total: usize = counts.values().sum();
    let changes: Vec<_> =
        counts.iter().map(|((wanted, got), count)| format!("{count} from {wanted} to {got}")).collect();
    (total > 0).then(|| {
        format!(
            "{total} tensors fell back, because their width is no multiple of the block: {}",
            changes.join(", ")
        )
    })
}
