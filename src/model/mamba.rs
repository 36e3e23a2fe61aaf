//! The Mamba-2 block: a short convolution and a state space scan in place of attention.

use super::name::Name;
use super::net::Net;
use super::settings::Settings;
use super::unread::{Neutral, Rule, ZERO};
use super::writer::Writer;
use crate::error::{Result, ensure};
use crate::graph::{Activation, Norm, ScanShape, ValueId, Vector};

/// The heads, the groups, the state's size and the convolution's taps.
const SIZES: [&str; 4] = ["ssm.time_step_rank", "ssm.group_count", "ssm.state_size", "ssm.conv_kernel"];
const INNER_WIDTH: Name<'_> = Name::gguf("ssm.inner_size");

/// The time step has no limits. Python writes infinity in two ways.
pub(super) const UNFOLLOWED: &[Rule] = &[
    ("time_step_limit", Neutral::None),
    ("time_step_limit.0", ZERO),
    ("time_step_limit.1", Neutral::Texts(&["Infinity"])),
    ("time_step_limit.1.", Neutral::Texts(&["Infinity"])),
];

pub(super) struct Mamba {
    shape: ScanShape,
    taps: usize,
    /// Its module in transformers.
    module: &'static str,
}

impl Mamba {
    /// `sizes` are config.json's names of [`SIZES`]. `inner` gives a folder's width of all heads from their number.
    pub fn read(
        settings: &Settings<'_>,
        module: &'static str,
        sizes: [&str; 4],
        inner: impl FnOnce(usize) -> Result<usize>,
    ) -> Result<Self> {
        let size = |index: usize| settings.size(Name::new(SIZES[index], sizes[index]));
        let (heads, groups) = (size(0)?, size(1)?);
        let inner = if settings.is_gguf() { settings.size(INNER_WIDTH)? } else { inner(heads)? };
        ensure!(
            inner.is_multiple_of(heads) && heads.is_multiple_of(groups),
            InvalidModel,
            "the model is corrupt: its Mamba layers cannot have {inner} values in {heads} heads and {groups} groups. \
             Download or convert it again"
        );
        let shape = ScanShape { heads, head_size: inner / heads, groups, state_size: size(2)? };
        Ok(Self { shape, taps: size(3)?, module })
    }

    /// llama.cpp's converter writes the sizes even where no layer has them.
    pub fn skip(settings: &Settings<'_>) {
        for name in SIZES.map(Name::gguf).into_iter().chain([INNER_WIDTH]) {
            settings.value(name);
        }
    }

    pub fn write(&self, gguf: &mut Writer) {
        let ScanShape { heads, head_size, groups, state_size } = self.shape;
        for (name, size) in SIZES.into_iter().zip([heads, groups, state_size, self.taps]) {
            gguf.set(Name::gguf(name), size);
        }
        gguf.set(INNER_WIDTH, heads * head_size);
    }

    pub fn apply(&self, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
        let ScanShape { heads, head_size, groups, .. } = self.shape;
        let inner = heads * head_size;
        let channels = self.shape.input_width();
        let [projection, filters, rates, time_bias, skips, norm, output] =
            ["in_proj", "conv1d", "A_log", "dt_bias", "D", "norm.weight", "out_proj"]
                .map(|name| format!("{}.{name}", self.module));
        let [gate, mixed, time] =
            net.linear_split(input, Name::new("ssm_in", &projection), [inner, channels, heads])?;

        let filters = Name::new("ssm_conv1d", &filters);
        let weights = net.tensors.vector(filters, ".weight", &[channels, self.taps])?;
        let bias = net.tensors.optional_vector(filters, ".bias", &[channels])?;
        let mixed = net.graph.causal_conv(mixed, weights, bias, true);

        let rates = reshaped(net, Name::new("ssm_a", &rates), [heads, 1], |logarithm| -logarithm.exp())?;
        let time_bias = net.tensors.vector(Name::new("ssm_dt.bias", &time_bias), "", &[heads])?;
        let skips = reshaped(net, Name::new("ssm_d", &skips), [heads, 1], |skip| skip)?;
        let scanned = net.graph.state_space(mixed, time, [rates, time_bias, skips], self.shape);

        let gated = net.graph.glu(gate, scanned, Activation::Silu);
        let weight =
            reshaped(net, Name::new("ssm_norm.weight", &norm), [groups, inner / groups], |weight| weight)?;
        let normed =
            net.graph.grouped_rms_norm(gated, Norm { weight, epsilon: net.common.epsilon }, inner / groups);
        net.linear(normed, Name::new("ssm_out", &output), net.width)
    }
}

/// A vector that GGUF has in a `shape`, and after a `change`.
fn reshaped(net: &mut Net<'_>, name: Name<'_>, shape: [usize; 2], change: fn(f32) -> f32) -> Result<Vector> {
    if net.is_gguf() {
        return net.tensors.vector(name, "", &shape);
    }
    let values: Vector =
        net.tensors.vector(name, "", &[shape[0] * shape[1]])?.iter().copied().map(change).collect();
    net.tensors.record_vector(name, "", &shape, &values);
    Ok(values)
}
