//! LongRoPE: a divisor for each pair, from one list in a sequence within the original context, and from another beyond.

use super::MAGNITUDE;
use super::keys::{self, Keys, ORIGINAL_CONTEXT};
use super::scaling::{FACTOR, kind};
use crate::error::{Result, ensure};
use crate::format::Tensor;
use crate::graph::Rotation;
use crate::model::common::CONTEXT;
use crate::model::name::Name;
use crate::model::net::Net;
use crate::model::writer::Writer;

/// They are tensors in GGUF.
const DIVISORS: [Name<'_>; 2] =
    [Name::new("rope_factors_short", "short_factor"), Name::new("rope_factors_long", "long_factor")];

pub(super) struct Long {
    original_context: usize,
    /// The short ones and the long ones, if the settings have them.
    divisors: Option<[Vec<f32>; 2]>,
    magnitude: f64,
}

impl Long {
    pub fn read(keys: Keys<'_>, pairs: usize) -> Result<Option<Self>> {
        let settings = keys.settings;
        let is_long = match settings.is_gguf() {
            true => settings.checkpoint.tensor("rope_factors_long.weight").is_some(),
            false => matches!(kind(keys)?, Some("longrope" | "su" | "yarn")),
        };
        if !is_long {
            return Ok(None);
        }
        let original = keys.original_context()?.max(2.0);
        let mut long = Self { original_context: original as usize, divisors: None, magnitude: 1.0 };
        if settings.is_gguf() {
            keys.get::<&str>(Name::gguf("scaling.type"))?;
            return Ok(Some(long));
        }
        let read = |name: Name<'_>| {
            let whole = keys
                .get::<&[i64]>(name)
                .ok()
                .flatten()
                .map(|all| all.iter().map(|&own| own as f32).collect());
            let list: Vec<f32> = match whole {
                Some(list) => list,
                None => keys.get::<&[f64]>(name)?.unwrap_or_default().iter().map(|&own| own as f32).collect(),
            };
            if list.len() != pairs {
                return Err(
                    settings.corrupt(name, format_args!("has {} numbers for {pairs} pairs", list.len()))
                );
            }
            Ok(list)
        };
        long.divisors = Some([read(DIVISORS[0])?, read(DIVISORS[1])?]);
        let factor = keys.positive(FACTOR)?.unwrap_or(settings.size(CONTEXT)? as f64 / original);
        let implied = (1.0 + factor.max(1.0).ln() / original.ln()).sqrt();
        long.magnitude = keys.positive(Name::folder("attention_factor"))?.unwrap_or(implied);
        Ok(Some(long))
    }

    pub fn write(&self, gguf: &mut Writer) {
        keys::set(gguf, ORIGINAL_CONTEXT, self.original_context);
        keys::set(gguf, MAGNITUDE, self.magnitude as f32);
        for (name, divisors) in DIVISORS.into_iter().zip(self.divisors.iter().flatten()) {
            gguf.add(name, ".weight", Tensor::of_floats("rope_factors", vec![divisors.len()], divisors));
        }
    }

    pub fn apply(&self, net: &mut Net<'_>, rotation: &mut Rotation) -> Result<()> {
        let plain = rotation.frequencies.clone();
        let mut divided = |index: usize| -> Result<Vec<f64>> {
            let divisors = match &self.divisors {
                Some(both) => both[index].as_slice().into(),
                None => net.tensors.vector(DIVISORS[index], ".weight", &[plain.len()])?,
            };
            ensure!(
                divisors.iter().all(|&divisor| divisor > 0.0),
                InvalidModel,
                "the model is corrupt: one of its LongRoPE factors is not above 0. Download or convert it again"
            );
            Ok(plain
                .iter()
                .zip(&*divisors)
                .map(|(frequency, &divisor)| frequency / f64::from(divisor))
                .collect())
        };
        rotation.frequencies = divided(0)?;
        rotation.long = Some((self.original_context, divided(1)?));
        rotation.magnitude *= self.magnitude;
        Ok(())
    }
}
