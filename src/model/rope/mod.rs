//! Rotary position embeddings: their settings, and the frequencies that follow.

mod keys;
mod long;
mod scaling;
mod sections;

use self::keys::Keys;
use self::long::Long;
use self::scaling::Scaling;
pub(super) use self::sections::Sections;
use super::name::Name;
use super::net::Net;
use super::settings::Settings;
use super::writer::Writer;
use crate::error::{Result, ensure};
use crate::format::Tensor;
use crate::graph::{Pairing, Rotation};

// These are within RoPE's own place. See `Keys`.
const BASE: Name<'_> = Name::new("freq_base", "rope_theta");
const ROTATED: Name<'_> = Name::gguf("dimension_count");
const MAGNITUDE: Name<'_> = Name::gguf("scaling.attn_factor");

const GROWTH: Name<'_> = Name::gguf("attention.temperature_scale");
/// GGUF stores the scalings that it has no keys for as a divisor for each pair.
const DIVISORS: Name<'_> = Name::gguf("rope_freqs");
/// Divides a frequency so far that its pair stays still.
const STILL: f32 = 1e30;

/// How a family departs from the usual.
#[derive(Clone, Copy, Default)]
pub(super) struct RopeStyle {
    /// It is that of windowed layers, in a family where they have their own.
    pub local: bool,
    /// The family heeds `partial_rotary_factor`.
    pub partial: bool,
    /// transformers would fill in one released model's scaling, so a folder must state its own.
    pub must_be_stated: bool,
    /// YaRN's ramp is not rounded to whole pairs in a GGUF file that does not say.
    pub smooth_ramp: bool,
    /// llama.cpp reads YaRN's `mscale_all_dim` for this family.
    pub has_strength: bool,
    /// GGUF has a tenth of that, and takes `mscale` to be the same.
    pub has_tenth: bool,
    /// It may be LongRoPE, by any of its names.
    pub may_be_long: bool,
    /// In GGUF, a local one has the global one's base unless it states its own.
    pub shares_base: bool,
    /// See [`Pairing::Adjacent`].
    pub pairs_neighbours: bool,
}

impl RopeStyle {
    pub fn local() -> Self {
        Self { local: true, ..Self::default() }
    }
}

pub(super) struct Rope {
    style: RopeStyle,
    base: f64,
    /// How many of a head's values turn.
    rotated: usize,
    scaling: Scaling,
    long: Option<Long>,
    /// Besides the scaling's own.
    magnitude: f64,
    /// See [`Rotation::growth`].
    growth: Option<(f64, usize)>,
}

impl Rope {
    pub fn read(settings: &Settings<'_>, head_size: usize, style: RopeStyle) -> Result<Self> {
        let keys = Keys { settings, local: style.local };
        if style.must_be_stated {
            keys.ensure_stated()?;
        }
        keys.ensure_stated_once()?;
        let base = base(keys, style)?;
        let fraction = keys.positive(Name::folder("partial_rotary_factor"))?.unwrap_or(1.0);
        let part = (fraction * head_size as f64) as usize;
        let rotated = keys.get(ROTATED)?.unwrap_or(if style.partial { part } else { head_size });
        ensure!(
            rotated <= head_size && rotated.is_multiple_of(2),
            InvalidModel,
            "the model is corrupt: it cannot rotate {rotated} values of heads of {head_size}. \
             Download or convert it again"
        );
        let growth = match settings.get(GROWTH)?.or(keys.get(Name::folder("llama_4_scaling_beta"))?) {
            Some(beta) => Some((beta, keys.original_context()?.max(1.0) as usize)),
            None => None,
        };
        let long = if style.may_be_long { Long::read(keys, rotated / 2)? } else { None };
        let scaling = if long.is_some() { Scaling::None } else { Scaling::read(keys, style, part / 2)? };
        Ok(Self {
            style,
            base,
            rotated,
            scaling,
            long,
            magnitude: keys.positive(MAGNITUDE)?.unwrap_or(1.0),
            growth,
        })
    }

    /// A local one has only its base in GGUF.
    pub fn write(&self, gguf: &mut Writer) {
        if self.style.local {
            return gguf.set(Name::gguf("rope.freq_base_swa"), self.base as f32);
        }
        keys::set(gguf, BASE, self.base as f32);
        keys::set(gguf, ROTATED, self.rotated);
        if let Some((beta, length)) = self.growth {
            gguf.set(GROWTH, beta as f32);
            keys::set(gguf, keys::ORIGINAL_CONTEXT, length);
        }
        if let Some(long) = &self.long {
            long.write(gguf);
        }
        match &self.scaling {
            Scaling::None => {}
            Scaling::Linear { factor } => scaling::write_kind(gguf, "linear", *factor),
            Scaling::Yarn(yarn) => yarn.write(gguf, self.style),
            Scaling::Proportional { .. } | Scaling::Blended(_) => {
                let mut scaled = self.frequencies();
                self.scaling.apply(self.base, &mut scaled);
                let divisor = |(plain, scaled): (f64, f64)| ((plain / scaled) as f32).min(STILL);
                let divisors: Vec<_> = self.frequencies().into_iter().zip(scaled).map(divisor).collect();
                gguf.add(
                    DIVISORS,
                    ".weight",
                    Tensor::of_floats("rope_freqs", vec![divisors.len()], &divisors),
                );
            }
        }
    }

    /// It reads a tensor of the model's own, so it comes before the layers.
    pub fn rotation(&self, net: &mut Net<'_>) -> Result<Rotation> {
        let mut frequencies = self.frequencies();
        if !self.style.local
            && let Some(divisors) = net.tensors.optional_vector(DIVISORS, ".weight", &[frequencies.len()])?
        {
            for (frequency, &divisor) in frequencies.iter_mut().zip(&*divisors) {
                *frequency /= f64::from(divisor);
            }
        }
        self.scaling.apply(self.base, &mut frequencies);
        let pairing = if self.style.pairs_neighbours { Pairing::Adjacent } else { Pairing::Halves };
        let magnitude = self.magnitude * self.scaling.magnitude();
        let mut rotation = Rotation { magnitude, growth: self.growth, ..Rotation::new(frequencies, pairing) };
        if let Some(long) = &self.long {
            long.apply(net, &mut rotation)?;
        }
        Ok(rotation)
    }

    /// What YaRN's `mscale_all_dim` makes of all scores, in a family that heeds that.
    pub fn score_factor(&self) -> f64 {
        if let Scaling::Yarn(yarn) = &self.scaling { yarn.score_factor() } else { 1.0 }
    }

    /// Before any scaling.
    fn frequencies(&self) -> Vec<f64> {
        (0..self.rotated / 2).map(|pair| self.base.powf(-2.0 * pair as f64 / self.rotated as f64)).collect()
    }
}

fn base(keys: Keys<'_>, style: RopeStyle) -> Result<f64> {
    let mut base = keys.non_null(BASE)?;
    if keys.local && base.is_none() {
        base = keys.settings.non_null(Name::folder("rope_local_base_freq"))?;
    }
    if style.shares_base && base.is_none() {
        base = Keys { local: false, ..keys }.non_null(BASE)?;
    }
    let base = base.unwrap_or(10_000.0f64);
    ensure!(
        base > 0.0,
        InvalidModel,
        "the model is corrupt: its RoPE base (`rope_theta`) is {base}. Download or convert it again"
    );
    Ok(base)
}
